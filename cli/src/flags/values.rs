//! Counts, durations, sizes, labels and globs.

use std::time::Duration;

use chipherd_model::Offer;
use clap::builder::RangedI64ValueParser;

/// Longer durations are surely mistakes, and could overflow a clock.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(Offer::MAX_COUNT))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let advice =
        || "a duration is like 90 (seconds), 90s, 30m or 2h, and a year at most".to_owned();
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(advice)
}

/// A number without a unit is bytes, so a small one is surely a mistake.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| *bytes >= 1_000_000).ok_or("a size is like 500MB or 8GiB")
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty() && text.len() <= 256);
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or("a label is KEY=VALUE, in 256 bytes at most")
}

pub fn glob(text: &str) -> Result<String, chipherd_tree::TreeError> {
    chipherd_tree::Globs::new(&[text.into()]).map(|_| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_seconds_or_has_a_unit() {
        let seconds = |text| duration(text).ok().map(|it| it.as_secs_f64());
        assert_eq!(
            ["90", "0.5", "90s", "30m", "2h"].map(seconds),
            [90.0, 0.5, 90.0, 1800.0, 7200.0].map(Some)
        );
        assert_eq!(["", "-1", "nan", "inf", "soon", "1e30", "999y"].map(seconds), [None; 7]);
    }

    #[test]
    fn a_size_has_a_unit() {
        assert_eq!(
            ["500MB", "8GiB", "8", "lots"].map(|text| size(text).ok()),
            [Some(500_000_000), Some(8 << 30), None, None]
        );
    }
}

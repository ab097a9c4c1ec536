//! Whether a commit has passed all that is required of it.

use serde::{Deserialize, Serialize};

use crate::RunId;

/// What a run, or an outside check, is a verdict on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// The profile, or the check.
    pub name: String,
    pub commit: String,
    /// One pipeline among those of the commit.
    pub key: Option<String>,
    /// Why it says nothing about the whole profile at that commit. Completes "the run ...".
    pub not_counted: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// When it was submitted or recorded.
    pub id: RunId,
    pub subject: Subject,
    pub is_outside: bool,
    /// `None` until the run has been judged.
    pub exit_code: Option<u8>,
    pub failed_variants: Vec<String>,
}

/// How one requirement stands, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing<'a> {
    Passed(&'a Evidence),
    Running(&'a Evidence),
    /// With the latest run that does not count.
    Missing(Option<&'a Evidence>),
    Failed(&'a Evidence),
}

impl<'a> Standing<'a> {
    /// A record under a profile's name can fail the run before it, and cannot pass it.
    pub fn of(all: &'a [Evidence], name: &str, commit: &str, key: Option<&str>) -> Self {
        let relevant = all.iter().filter(|Evidence { subject, .. }| {
            (&*subject.name, &*subject.commit) == (name, commit)
                && key.is_none_or(|key| subject.key.as_deref() == Some(key))
        });
        let counted = relevant.clone().filter(|it| it.subject.not_counted.is_none());
        let [run, record] = [false, true].map(|is_outside| {
            let own = counted.clone().filter(|it| it.is_outside == is_outside);
            own.max_by_key(|it| (it.id, it.exit_code != Some(0)))
        });
        let latest = run
            .into_iter()
            .chain(record.filter(|record| run.is_none_or(|run| run.id <= record.id)));
        let each = latest.map(|it| match it.exit_code {
            None => Self::Running(it),
            Some(0) if it.failed_variants.is_empty() => Self::Passed(it),
            Some(_) => Self::Failed(it),
        });
        each.max_by_key(Self::rank).unwrap_or(Self::Missing(relevant.max_by_key(|it| it.id)))
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Passed(_) => 0,
            Self::Running(_) | Self::Missing(_) => 1,
            Self::Failed(_) => 2,
        }
    }

    /// `None` while waiting could change it.
    pub fn opens_gate(all: &[Self]) -> Option<bool> {
        match all.iter().map(Self::rank).max() {
            Some(0) => Some(true),
            Some(1) => None,
            _ => Some(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(id: u64, exit_code: Option<u8>) -> Evidence {
        let subject = Subject { name: "ci".into(), commit: "c".into(), ..Subject::default() };
        Evidence { id: RunId(id), subject, exit_code, ..Evidence::default() }
    }

    fn answer(all: &[Evidence], key: Option<&str>) -> Option<bool> {
        Standing::opens_gate(&[Standing::of(all, "ci", "c", key)])
    }

    #[test]
    fn the_latest_run_that_counts_decides() {
        let mut partial = run(3, Some(0));
        partial.subject.not_counted = Some("had -k".into());
        assert_eq!(answer(&[run(2, Some(0)), run(1, Some(1))], None), Some(true));
        assert_eq!(answer(&[run(1, Some(0)), run(2, Some(1)), partial], None), Some(false));
        assert_eq!(answer(&[run(1, Some(0)), run(2, None)], None), None);
        assert_eq!(answer(&[run(1, Some(0))], Some("another pipeline")), None);
    }

    #[test]
    fn a_record_does_not_overrule_a_run() {
        let record = Evidence { is_outside: true, ..run(2, Some(0)) };
        assert_eq!(answer(&[run(1, Some(1)), record.clone()], None), Some(false));
        let failure = Evidence { exit_code: Some(1), ..record };
        assert_eq!(answer(&[run(1, Some(0)), failure.clone()], None), Some(false));
        assert_eq!(answer(&[run(3, Some(0)), failure], None), Some(true));
    }
}

//! `chipherd gate`: one line for each requirement.

use chipherd_model::{Evidence, Standing, text};

pub fn line(name: &str, standing: Standing) -> String {
    let source = |it: &Evidence| match it.is_outside {
        true => "as recorded".to_owned(),
        false => format!("in run {}", it.id),
    };
    let words = match standing {
        Standing::Passed(it) => format!("passed, {}", source(it)),
        Standing::Running(it) => format!("still going, {}", source(it)),
        Standing::Missing(None) => "has no run or record".to_owned(),
        Standing::Missing(Some(it)) => {
            format!(
                "has no run that counts: run {} {}",
                it.id,
                it.subject.not_counted.as_deref().unwrap_or_default()
            )
        }
        Standing::Failed(it) if it.is_outside => format!("FAILED, {}", source(it)),
        Standing::Failed(it) => {
            let variants = it
                .failed_variants
                .iter()
                .filter(|name| !name.is_empty())
                .map(|name| format!("; {name}"));
            format!(
                "FAILED, {} (exit {}{})",
                source(it),
                it.exit_code.unwrap_or_default(),
                text::join(variants, "")
            )
        }
    };
    crate::printable(&format!("{name}: {words}")).into_owned()
}

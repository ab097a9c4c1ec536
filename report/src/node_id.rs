//! Takes a node ID apart, as pytest would. To the scheduler, IDs are opaque.

/// Splits a node ID into its path, and the rest from the first `::` on.
pub fn split(id: &str) -> (&str, &str) {
    id.split_at(id.find("::").unwrap_or(id.len()))
}

/// JUnit's `classname` and `name`.
pub fn junit_names(id: &str, prefix: Option<&str>) -> (String, String) {
    let (path, rest) = split(id);
    let (names, parameters) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
    let module = path.strip_suffix(".py").unwrap_or(path).replace('/', ".");
    let prefix = prefix.filter(|prefix| !prefix.is_empty());
    let mut parts: Vec<&str> =
        prefix.into_iter().chain([&*module]).chain(names.split("::").skip(1)).collect();
    let name = parts.pop().unwrap_or_default();
    (parts.join("."), format!("{name}{parameters}"))
}

/// Both JUnit names in one, by which a test is known whether it comes from JSON or from JUnit.
pub fn whole_name(id: &str, prefix: Option<&str>) -> String {
    let (classname, name) = junit_names(id, prefix);
    format!("{classname}::{name}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_pytests() {
        for (id, prefix, classname, name) in [
            ("t/a.py::C::f[x::y]", None, "t.a.C", "f[x::y]"),
            ("t/a.py::f", Some("job"), "job.t.a", "f"),
            ("t/a.py", None, "", "t.a"),
            ("t[1]/a.py::f[a/b.py]", None, "t[1].a", "f[a/b.py]"),
            ("::C::f", None, ".C", "f"),
            ("doc.txt::doc.txt", None, "doc.txt", "doc.txt"),
        ] {
            assert_eq!(junit_names(id, prefix), (classname.into(), name.into()), "{id}");
        }
    }
}

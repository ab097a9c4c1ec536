use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The whole environment of a process. Names and values need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn inherited() -> Self {
        Self(std::env::vars_os().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_os(name)?.to_str()
    }

    pub fn get_os(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// To most programs an empty variable is an unset one.
    pub fn has(&self, name: &str) -> bool {
        self.get_os(name).is_some_and(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if !self.has(name) {
            self.set(name, value);
        }
    }

    /// For a search path.
    pub fn prepend(&mut self, name: &str, folder: &Path) {
        let mut path = OsString::from(folder);
        if let Some(rest) = self.get_os(name).filter(|rest| !rest.is_empty()) {
            path.push(":");
            path.push(rest);
        }
        self.set(name, path);
    }

    pub fn has_program(&self, name: &str) -> bool {
        std::env::split_paths(self.get_os("PATH").unwrap_or_default())
            .any(|it| it.join(name).is_file())
    }

    pub fn extend(&mut self, other: &Self, is_wanted: impl Fn(&str) -> bool) {
        let wanted = other.0.iter().filter(|(name, _)| name.to_str().is_some_and(&is_wanted));
        self.0.extend(wanted.map(|(name, value)| (name.clone(), value.clone())));
    }

    /// `None` for a variable that has been removed.
    pub fn changes_from(&self, base: &Self) -> BTreeMap<String, Option<String>> {
        let text = |it: &OsString| it.to_string_lossy().into_owned();
        let changed =
            self.0.keys().chain(base.0.keys()).filter(|it| self.0.get(*it) != base.0.get(*it));
        changed.map(|name| (text(name), self.0.get(name).map(text))).collect()
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| !name.to_str().is_some_and(&is_unwanted));
    }

    pub fn into_pairs(self) -> Vec<(OsString, OsString)> {
        self.0.into_iter().collect()
    }

    #[cfg(test)]
    pub fn of(pairs: &[(&str, &str)]) -> Self {
        Self(pairs.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

//! Values that tests get and nobody else sees. They travel beside a spec, and cannot be saved.

use std::fmt;

/// Names and values.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(pub Vec<(String, String)>);

impl Secrets {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

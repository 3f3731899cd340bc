//! Reads the properties of a namespace as people type them.

use std::collections::BTreeMap;

use lancepack_store::StoreOptions;
use lancepack_table::Result;

use crate::Error;

/// The properties that have not been taken yet.
pub(super) struct Properties<'a> {
    given: BTreeMap<String, String>,
    pub options: &'a StoreOptions,
}

impl<'a> Properties<'a> {
    pub(super) fn new(given: &BTreeMap<String, String>, options: &'a StoreOptions) -> Self {
        Self { given: given.clone(), options }
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let (_, value) = self.given.extract_if(.., |given, _| given.eq_ignore_ascii_case(key)).last()?;
        Some(value.trim().to_owned())
    }

    pub(super) fn required(&mut self, key: &str) -> Result<String> {
        self.take(key).filter(|value| !value.is_empty()).ok_or_else(|| Error::bad_property(key, "must be given"))
    }

    pub(super) fn switch(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.take(key).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "1" | "on" | "yes" | "y") => Ok(true),
            Some("false" | "0" | "off" | "no" | "n") => Ok(false),
            Some(_) => Err(Error::bad_property(key, "must be true or false")),
        }
    }

    /// The properties whose keys start with `prefix`, each without that start.
    pub(super) fn take_under(&mut self, prefix: &str) -> Vec<(String, String)> {
        let starts = |key: &String| key.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        let taken = self.given.extract_if(.., |key, _| starts(key));
        taken.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
    }

    /// Lance ignores what it does not know, so the rest is no error.
    pub(super) fn warn_of_the_rest(self) {
        for key in self.given.into_keys() {
            self.options.warn(format!("the namespace property {key:?} is ignored"));
        }
    }
}

//! The options of a store, and the redaction of the credentials among them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::environment::System;
use crate::traffic::Meter;
use crate::{Clock, Environment, Randomness, Traffic};

/// How to reach a store.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// Settings of the cloud back end, such as `aws_endpoint`. They override the environment.
    pub storage_options: BTreeMap<String, String>,
    /// Whether local files reach the disk before they are published. On by default.
    pub fsync: bool,
    /// The source of time and randomness for whatever is done to the tables in the store.
    pub ambient: Arc<dyn Environment>,
    pub(crate) meter: Meter,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { storage_options: BTreeMap::new(), fsync: true, ambient: Arc::new(System), meter: Meter::default() }
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.storage_options.keys();
        f.debug_struct("StoreOptions").field("keys", &keys).field("fsync", &self.fsync).finish_non_exhaustive()
    }
}

impl StoreOptions {
    /// The clock.
    pub fn clock(&self) -> Clock<'_> {
        Clock(&self.ambient)
    }

    /// The source of random names and delays.
    pub fn randomness(&self) -> Randomness<'_> {
        Randomness(&self.ambient)
    }

    /// The traffic of all stores that were opened with these options or their clones, since the last call.
    pub fn take_traffic(&self) -> Traffic {
        self.meter.update(std::mem::take)
    }

    /// Takes every credential out of `message`, since a server may echo those of a request in its reply.
    pub(crate) fn redact(&self, message: String) -> String {
        secrets(self).iter().fold(message, |text, secret| text.replace(secret, "[redacted]"))
    }
}

/// The credentials in the options and in the process's environment variables.
fn secrets(options: &StoreOptions) -> Vec<String> {
    let environment =
        std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
    let cloud = environment.filter(|(key, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|name| key.starts_with(name)));
    let is_secret = |key: &str| ["key", "secret", "token", "sas"].iter().any(|word| key.to_lowercase().contains(word));
    let settings = cloud.chain(options.storage_options.clone());
    settings.filter(|(key, value)| is_secret(key) && value.len() > 3).map(|(_, value)| value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_reach_neither_messages_nor_debug_output() {
        let mut options = StoreOptions::default();
        options.storage_options.insert("aws_secret_access_key".into(), "hunter22".into());
        options.storage_options.insert("region".into(), "eu-west-1".into());
        assert_eq!(options.redact("hunter22 in eu-west-1".into()), "[redacted] in eu-west-1");
        assert!(!format!("{options:?}").contains("hunter22"));
    }
}

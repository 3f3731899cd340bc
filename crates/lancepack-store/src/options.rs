//! The options of a store, the warnings about them, and the redaction of the credentials among them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use lancepack_core::Cause;
use lancepack_core::message::{REDACTED, without_url_credentials};

use crate::Environment;
use crate::environment::System;

/// Lance's own option that asks for local files to be synced.
pub(crate) const LOCAL_FSYNC: &str = "local_fsync";

/// How to reach a store.
#[derive(Clone, derive_more::Debug)]
#[debug("StoreOptions {{ keys: {:?}, fsync: {fsync}, .. }}", storage_options.keys())]
#[non_exhaustive]
pub struct StoreOptions {
    /// Settings of the cloud back end, such as `aws_endpoint`. They override the environment.
    pub storage_options: BTreeMap<String, String>,
    /// Whether local files reach the disk before they are published. On by default.
    pub fsync: bool,
    /// The source of time and randomness for whatever is done to the tables in the store.
    pub environment: Arc<dyn Environment>,
    /// If this store is a table's base path, the options for that base path alone. They override `storage_options`.
    pub(crate) base_options: BTreeMap<String, String>,
    pub(crate) learnt: Arc<Mutex<Learnt>>,
}

/// What the stores that were opened with the same options, or with clones of them, have found out.
#[derive(Default)]
pub(crate) struct Learnt {
    /// Each warning, and whether it has been taken.
    warnings: BTreeMap<String, bool>,
    /// The credentials that came from the environment or from a provider.
    secrets: BTreeSet<String>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            storage_options: BTreeMap::new(),
            fsync: true,
            environment: Arc::new(System),
            base_options: BTreeMap::new(),
            learnt: Arc::default(),
        }
    }
}

impl StoreOptions {
    /// The warnings about storage options that were ignored, since the last call. Each comes only once.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut learnt = self.learnt();
        let warnings = learnt.warnings.iter_mut();
        warnings.filter_map(|(text, is_taken)| (!std::mem::replace(is_taken, true)).then(|| text.clone())).collect()
    }

    pub(crate) fn warn(&self, warning: String) {
        self.learnt().warnings.entry(warning).or_default();
    }

    pub(crate) fn note_secrets(&self, secrets: impl Iterator<Item = String>) {
        self.learnt().secrets.extend(secrets);
    }

    fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().expect("nothing panics under the lock")
    }

    /// The value of a storage option, whose key may be in any case.
    pub(crate) fn value_of(&self, key: &str) -> Option<&str> {
        let mut options = self.base_options.iter().chain(&self.storage_options);
        options.find(|(given, _)| given.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    }

    pub(crate) fn syncs(&self) -> bool {
        self.fsync || self.value_of(LOCAL_FSYNC).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The options of the base path `id`, if some are given for it alone.
    pub(crate) fn of_base(&self, id: u32) -> Option<Self> {
        let own = self.storage_options.iter().filter_map(|(key, value)| {
            split_base_option(key).filter(|(base, _)| *base == id).map(|(_, key)| (key.to_owned(), value.clone()))
        });
        let base_options: BTreeMap<_, _> = own.collect();
        (!base_options.is_empty()).then(|| Self { base_options, ..self.clone() })
    }

    /// `error` as the cause of a failure. If it shows a credential, only its redacted message is kept.
    pub(crate) fn redacted_cause(&self, error: object_store::Error) -> Cause {
        let everything = format!("{error} {error:?}");
        if self.redact(everything.clone()) == everything { error.into() } else { self.redact(error.to_string()).into() }
    }

    /// Takes every credential out of `message`, since a server may echo those of a request in its reply.
    pub(crate) fn redact(&self, message: String) -> String {
        let mut secrets = Vec::from_iter(self.learnt().secrets.clone());
        secrets.extend(self.storage_options.iter().flat_map(|(key, value)| secrets_in(key, value)));
        // One secret may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        without_url_credentials(&secrets.iter().fold(message, |text, secret| text.replace(secret, REDACTED)))
    }
}

/// The id and the key of an option such as `base_1.account_key`, which is for one base path of a table.
pub(crate) fn split_base_option(key: &str) -> Option<(u32, &str)> {
    let (id, key) = key.strip_prefix("base_")?.split_once('.')?;
    Some((id.parse().ok()?, key))
}

pub(crate) fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()))
}

/// The credentials in one setting: all of its value, and the password and the signature of a URL.
pub(crate) fn secrets_in(key: &str, value: &str) -> Vec<String> {
    const WORDS: [&str; 6] = ["key", "secret", "token", "sas", "headers.", "proxy_url"];
    let is_secret = WORDS.iter().any(|word| key.to_lowercase().contains(word));
    let location = value.split_once("://").map_or(value, |(_, location)| location);
    let password = location.rsplit_once('@').and_then(|(user, _)| Some(user.split_once(':')?.1));
    let signature = value.split(['?', '&']).find_map(|pair| pair.strip_prefix("sig="));
    let secrets = [is_secret.then_some(value), password, signature].into_iter().flatten();
    secrets.filter(|secret| secret.len() > 3).map(str::to_owned).collect()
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
        options.storage_options.insert("endpoint".into(), "http://me:with/slash@host".into());
        assert_eq!(
            options.redact("bad port in http://me:with/slash@host".into()),
            "bad port in http://[redacted]@host"
        );
        assert!(!format!("{options:?}").contains("hunter22"));

        let cause_of =
            |text: &str| options.redacted_cause(object_store::Error::Generic { store: "S3", source: text.into() });
        assert!(cause_of("it timed out").is::<object_store::Error>());
        assert!(!format!("{:?}", cause_of("hunter22 is wrong")).contains("hunter22"));
    }
}

//! The options of a store, the warnings about them, and the redaction of the credentials among them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, MutexGuard};

use lancepack_core::Cause;
use lancepack_core::message::{REDACTED, without_url_credentials};

use crate::environment::System;
use crate::lease::{Lease, Settings};
use crate::traffic::Meter;
use crate::{Budget, Environment, Vendor};

/// Lance's own option that asks for local files to be synced.
pub(crate) const LOCAL_FSYNC: &str = "local_fsync";
pub(crate) const SMALLEST_PART_BYTES: u64 = 8 << 20;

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
    /// What a whole file or a listing must fit in. There is no limit by default.
    pub budget: Budget,
    /// A larger file is uploaded in parts, each of at least this size. The default is 8 MiB.
    pub smallest_part_bytes: NonZeroU64,
    /// If this store is a table's base path, the options for that base path alone. They override `storage_options`.
    pub(crate) base_options: BTreeMap<String, String>,
    pub(crate) base_id: Option<u32>,
    pub(crate) is_vended: bool,
    /// Renews vended options, if they expire.
    pub(crate) lease: Option<Arc<Lease>>,
    /// Each warning, and whether it has been taken. Clones share the warnings.
    pub(crate) warnings: Arc<Mutex<BTreeMap<String, bool>>>,
    /// The credentials that came from the environment or from a provider.
    pub(crate) secrets: Arc<Mutex<BTreeSet<String>>>,
    pub(crate) meter_of_vended: Meter,
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("nothing panics under the lock")
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            storage_options: BTreeMap::new(),
            fsync: true,
            environment: Arc::new(System),
            budget: Budget::default(),
            smallest_part_bytes: NonZeroU64::new(SMALLEST_PART_BYTES).expect("it is not zero"),
            base_options: BTreeMap::new(),
            base_id: None,
            is_vended: false,
            lease: None,
            warnings: Arc::default(),
            secrets: Arc::default(),
            meter_of_vended: Meter::default(),
        }
    }
}

impl StoreOptions {
    /// The warnings about storage options that were ignored, since the last call. Each comes only once.
    pub fn take_warnings(&self) -> Vec<String> {
        let take = |(text, is_taken): (&String, &mut bool)| (!std::mem::replace(is_taken, true)).then(|| text.clone());
        locked(&self.warnings).iter_mut().filter_map(take).collect()
    }

    /// Adds a warning, unless it has been given before.
    pub fn warn(&self, warning: String) {
        locked(&self.warnings).entry(warning).or_default();
    }

    /// Has [`redact`](Self::redact) take these credentials out of messages too.
    pub fn note_secrets(&self, secrets: impl Iterator<Item = String>) {
        locked(&self.secrets).extend(secrets);
    }

    /// These options, overridden key by key by those that `vendor` has `vended`.
    ///
    /// If they have an `expires_at_millis`, the vendor is asked again before any request that comes within
    /// `refresh_offset_millis` of that time. It fails if either is no number.
    pub fn with_vended(&self, vended: BTreeMap<String, String>, vendor: Arc<dyn Vendor>) -> Result<Self, Cause> {
        let (storage_options, lease) = Lease::start(&self.storage_options, vended, vendor, self.environment.now())?;
        // A service gets new credentials in every pass, so it must not remember them for longer than their table.
        let secrets = Arc::new(Mutex::new(locked(&self.secrets).clone()));
        Ok(Self { storage_options, lease: lease.map(Arc::new), is_vended: true, secrets, ..self.clone() })
    }

    /// Whether some options were vended. Such credentials may reach one table and nothing around it.
    pub fn is_vended(&self) -> bool {
        self.is_vended
    }

    /// These options after their lease has been renewed as `storage_options`.
    pub(crate) fn renewed(&self, storage_options: Settings) -> Self {
        let renewed = Self { storage_options, base_options: BTreeMap::new(), ..self.clone() };
        self.base_id.and_then(|id| renewed.of_base(id)).unwrap_or(renewed)
    }

    pub(crate) fn meter(&self) -> Meter {
        if self.is_vended { self.meter_of_vended.clone() } else { Meter::default() }.within(self.budget)
    }

    /// The key of an option that is for DynamoDB, if there is one.
    pub fn key_for_dynamodb(&self) -> Option<&str> {
        self.storage_options.keys().map(String::as_str).find(|key| is_for_dynamodb(key))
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
        (!base_options.is_empty()).then(|| Self { base_options, base_id: Some(id), ..self.clone() })
    }

    /// `error` as the cause of a failure. If it shows a credential, only its redacted message is kept.
    pub(crate) fn redacted_cause(&self, error: object_store::Error) -> Cause {
        let everything = format!("{error} {error:?}");
        if self.redact(&everything) == everything { error.into() } else { self.redact(&error.to_string()).into() }
    }

    /// Takes every credential out of `message`, since a server may echo those of a request in its reply.
    pub fn redact(&self, message: &str) -> String {
        let mut secrets = Vec::from_iter(locked(&self.secrets).clone());
        secrets.extend(self.storage_options.iter().flat_map(|(key, value)| secrets_in(key, value)));
        // One secret may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        without_url_credentials(&secrets.iter().fold(message.to_owned(), |text, secret| text.replace(secret, REDACTED)))
    }
}

pub(crate) fn is_for_dynamodb(key: &str) -> bool {
    key.to_lowercase().starts_with("dynamodb_") || key.eq_ignore_ascii_case("ddbTableName")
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
        assert_eq!(options.redact("hunter22 in eu-west-1"), "[redacted] in eu-west-1");
        options.storage_options.insert("endpoint".into(), "http://me:with/slash@host".into());
        assert_eq!(options.redact("bad port in http://me:with/slash@host"), "bad port in http://[redacted]@host");
        assert!(!format!("{options:?}").contains("hunter22"));

        let cause_of =
            |text: &str| options.redacted_cause(object_store::Error::Generic { store: "S3", source: text.into() });
        assert!(cause_of("it timed out").is::<object_store::Error>());
        assert!(!format!("{:?}", cause_of("hunter22 is wrong")).contains("hunter22"));
    }
}

//! From what a user typed to a [`Store`].

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::limit::LimitStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};

use super::{Backend, REMOTE_REQUESTS, Store};
use crate::{Error, Result};

/// Options of Lance's own I/O layer. Users pass one set to both, so we accept them and do nothing.
const LANCE_ONLY_OPTIONS: [&str; 4] =
    ["download_retry_count", "client_max_retries", "client_retry_timeout", "use_opendal"];

/// The clock and the randomness behind timestamps and file names. A simulation supplies its own.
pub trait Ambient: Send + Sync {
    /// The current time.
    fn now(&self) -> SystemTime;
    /// 128 random bits.
    fn random(&self) -> u128;
    /// Waits before something is tried again.
    fn pause(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

struct System;

impl Ambient for System {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}

/// How to reach a store.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// Settings of the cloud back end, such as `aws_endpoint`. They override the environment.
    pub storage_options: BTreeMap<String, String>,
    /// Whether local files reach the disk before they are published. On by default.
    pub fsync: bool,
    /// The clock and the source of names.
    pub ambient: Arc<dyn Ambient>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { storage_options: BTreeMap::new(), fsync: true, ambient: Arc::new(System) }
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.storage_options.keys();
        f.debug_struct("StoreOptions").field("keys", &keys).field("fsync", &self.fsync).finish_non_exhaustive()
    }
}

impl Store {
    /// Opens a local path, or a `file`, `s3`, `gs` or `az` URI. Nothing need exist there yet.
    pub fn open(uri: &str, options: &StoreOptions) -> Result<Self> {
        let (origin, root) = parse(uri)?;
        let objects: Arc<dyn ObjectStore> = match origin.is_empty() {
            true => Arc::new(LocalFileSystem::new().with_fsync(options.fsync)),
            false => Arc::new(LimitStore::new(cloud(&origin, options)?, REMOTE_REQUESTS)),
        };
        Ok(Self::assemble(objects, origin, root, options))
    }

    /// The whole of an object store of your own. `origin`, such as `memory://test`, names it in messages.
    pub fn new(objects: Arc<dyn ObjectStore>, origin: &str, options: &StoreOptions) -> Self {
        let origin = if origin.contains("://") { origin.to_owned() } else { format!("custom://{origin}") };
        Self::assemble(objects, origin, Path::default(), options)
    }

    /// Opens another location with this one's options, sharing connections where it is the same bucket.
    pub fn open_other(&self, uri: &str) -> Result<Self> {
        match parse(uri)? {
            (origin, root) if origin == self.backend.origin => {
                Ok(Self { backend: self.backend.clone(), root, written: None })
            }
            _ => Self::open(uri, &self.backend.options),
        }
    }

    fn assemble(objects: Arc<dyn ObjectStore>, origin: String, root: Path, options: &StoreOptions) -> Self {
        let backend = Backend { objects, origin, options: options.clone(), secrets: secrets(options) };
        Self { backend: Arc::new(backend), root, written: None }
    }
}

fn secrets(options: &StoreOptions) -> Vec<String> {
    let environment =
        std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
    let cloud = environment.filter(|(key, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|name| key.starts_with(name)));
    let is_secret = |key: &str| ["key", "secret", "token", "sas"].iter().any(|word| key.to_lowercase().contains(word));
    let settings = cloud.chain(options.storage_options.clone());
    settings.filter(|(key, value)| is_secret(key) && value.len() > 3).map(|(_, value)| value).collect()
}

/// The other two differ from `file` only in how Lance does its I/O.
fn is_local_scheme(scheme: &str) -> bool {
    ["file", "file+uring", "file-object-store"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}

fn parse(uri: &str) -> Result<(String, Path)> {
    let bad = |problem: &dyn fmt::Display| Error::BadLocation { uri: uri.to_owned(), problem: problem.to_string() };
    let local = match uri.split_once("://") {
        // `file:/table` is a URI too, and Lance stores a base path as it was typed.
        None => match uri.split_once(":/").filter(|(scheme, _)| is_local_scheme(scheme)) {
            Some((_, path)) => return parse(&format!("file:///{path}")),
            None => PathBuf::from(uri),
        },
        Some((scheme, rest)) => {
            let (scheme, (bucket, key)) = (scheme.to_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
            if bucket.contains(':') || key.contains('?') {
                let problem = "give credentials and settings as storage options, not in the URI".to_owned();
                let uri = format!("{scheme}://…");
                return Err(match scheme.contains('+') {
                    true => unsupported_scheme(&scheme, uri),
                    false => Error::BadLocation { uri, problem },
                });
            }
            let key = Path::from_url_path(key).map_err(|error| bad(&error))?;
            if !is_local_scheme(&scheme) {
                return Ok((format!("{scheme}://{bucket}"), key));
            }
            PathBuf::from(format!("/{key}"))
        }
    };
    let absolute = normalise(local).map_err(|error| bad(&error))?;
    Ok((String::new(), Path::from_absolute_path(absolute).map_err(|error| bad(&error))?))
}

/// One spelling for each directory, so that locations can be compared as text.
fn normalise(path: PathBuf) -> std::io::Result<PathBuf> {
    let path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    };
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

fn unsupported_scheme(scheme: &str, uri: String) -> Error {
    let reason = match scheme {
        "s3+ddb" => "its commits go through DynamoDB, and ours would race with them",
        _ => "the known schemes are file, s3, gs and az",
    };
    Error::UnsupportedStore { uri, reason }
}

fn cloud(origin: &str, options: &StoreOptions) -> Result<Box<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(120), ..Default::default() };
    macro_rules! build {
        ($builder:ty) => {{
            let mut builder = <$builder>::from_env().with_url(origin).with_retry(retry);
            for (key, value) in &options.storage_options {
                match key.to_lowercase().parse() {
                    Ok(key) => builder = builder.with_config(key, value),
                    Err(_) if LANCE_ONLY_OPTIONS.contains(&key.as_str()) => {}
                    Err(_) => return Err(Error::UnknownStorageOption { key: key.clone() }),
                }
            }
            builder.build().map(|store| Box::new(store) as Box<dyn ObjectStore>)
        }};
    }
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => build!(AmazonS3Builder),
        "gs" => build!(GoogleCloudStorageBuilder),
        "az" | "abfs" | "abfss" => build!(MicrosoftAzureBuilder),
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| {
        let problem =
            secrets(options).iter().fold(error.to_string(), |text, secret| text.replace(secret, "[redacted]"));
        Error::BadLocation { uri: origin.to_owned(), problem }
    })
}

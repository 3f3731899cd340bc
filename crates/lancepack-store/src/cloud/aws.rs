//! Fills in what the options leave open for S3: the credentials, the region and the endpoint.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use lancepack_core::message::with_causes;
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider, resolve_bucket_region,
};
use object_store::{ClientConfigKey, ClientOptions, CredentialProvider, Error, Result};
use tokio::sync::Mutex;

use super::settings::PROVIDER_SCHEME;
use super::{Bucket, DeferredStore};
use crate::StoreOptions;

/// S3 takes this region where none is named, and so do most stores that imitate it.
const DEFAULT_REGION: &str = "us-east-1";

/// Where credentials come from.
#[derive(Clone, Copy, PartialEq)]
enum Provider {
    /// The options name keys or another source, and object_store gets them from there.
    Configured,
    /// The AWS SDK's standard chain: profiles with SSO and roles, web identity, the container and the instance.
    Chain,
    Container,
    WebIdentity,
}

/// Whether the bucket is one of S3 Express One Zone.
pub(crate) fn is_express(origin: &str) -> bool {
    origin.ends_with("--x-s3")
}

pub(crate) fn bucket_name(origin: &str) -> &str {
    origin.rsplit('/').next().unwrap_or_default()
}

pub(super) fn build(mut builder: AmazonS3Builder, origin: &str, options: &StoreOptions) -> Result<DeferredStore> {
    if is_express(origin) {
        builder = builder.with_s3_express(true);
    }
    let provider = provider_of(&builder, options)?;
    // Building a store here reports a bad option at once, even if the store that is used has to be built later.
    let meter = options.meter();
    let bucket = Arc::new(Bucket::build(builder.clone(), meter.clone())?);
    let knows_endpoint = endpoint_of(&builder).is_some() || !names_a_profile();
    if provider == Provider::Configured && builder.get_config_value(&Key::Region).is_some() && knows_endpoint {
        return Ok(DeferredStore::new(move || std::future::ready(Ok(bucket.clone()))));
    }
    let (origin, options) = (origin.to_owned(), options.clone());
    Ok(DeferredStore::new(move || {
        let (builder, origin, options, meter) = (builder.clone(), origin.clone(), options.clone(), meter.clone());
        async move {
            let builder = complete(builder, &origin, provider, options).await;
            Ok(Arc::new(Bucket::build(builder, meter)?))
        }
    }))
}

/// The source of the credentials with which the bucket at `origin` is reached.
pub(super) async fn credentials(
    builder: AmazonS3Builder,
    origin: &str,
    options: &StoreOptions,
) -> Result<AwsCredentialProvider> {
    let provider = provider_of(&builder, options)?;
    Ok(complete(builder, origin, provider, options.clone()).await.build()?.credentials().clone())
}

fn provider_of(builder: &AmazonS3Builder, options: &StoreOptions) -> Result<Provider> {
    let has = |key| builder.get_config_value(&key).is_some();
    let has_keys = has(Key::AccessKeyId) || has(Key::SecretAccessKey);
    // The chain does not look at storage options.
    let sources = [
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
        Key::ImdsV1Fallback,
    ];
    let names_a_source = |name: &String| name.to_lowercase().parse().is_ok_and(|key: Key| sources.contains(&key));
    let is_configured = has_keys || has(Key::MetadataEndpoint) || options.storage_options.keys().any(names_a_source);
    let problem = match options.value_of(PROVIDER_SCHEME).unwrap_or_default() {
        "" if is_configured => return Ok(Provider::Configured),
        "" => return Ok(Provider::Chain),
        "token" if has_keys => return Ok(Provider::Configured),
        "ecs" => return Ok(Provider::Container),
        "irsa" => return Ok(Provider::WebIdentity),
        "token" => "aws_provider_scheme=token needs aws_access_key_id and aws_secret_access_key",
        _ => "aws_provider_scheme must be token, ecs or irsa",
    };
    Err(Error::Generic { store: "S3", source: problem.into() })
}

/// Reads the AWS profile, and asks S3 for the bucket's region if nothing else names it.
async fn complete(
    mut builder: AmazonS3Builder,
    origin: &str,
    provider: Provider,
    options: StoreOptions,
) -> AmazonS3Builder {
    let bucket = bucket_name(origin);
    let named_region = builder.get_config_value(&Key::Region).map(Region::new);
    let own_region = named_region.clone().or(ProfileFileRegionProvider::new().region().await);
    let own_region = own_region.unwrap_or(Region::from_static(DEFAULT_REGION));
    // Without a region, the SDK would ask the instance's metadata service for one, and stall on other machines.
    let shared = aws_config::defaults(BehaviorVersion::latest()).region(own_region.clone()).load().await;
    let endpoint = endpoint_of(&builder).or(shared.endpoint_url().filter(|_| names_a_profile()).map(str::to_owned));
    let region = match (named_region, &endpoint) {
        // A profile's region need not be the bucket's. If S3 cannot say, the first request tells what is wrong.
        (None, None) => resolve_bucket_region(bucket, &proxy_of(&builder)).await.unwrap_or(own_region.to_string()),
        _ => own_region.to_string(),
    };
    builder = endpoint.into_iter().fold(builder.with_region(region), AmazonS3Builder::with_endpoint);
    let config = ProviderConfig::default().with_region(Some(own_region));
    let source = match provider {
        Provider::Configured => None,
        Provider::Chain => shared.credentials_provider(),
        Provider::Container => {
            Some(SharedCredentialsProvider::new(EcsCredentialsProvider::builder().configure(&config).build()))
        }
        Provider::WebIdentity => Some(SharedCredentialsProvider::new(
            WebIdentityTokenCredentialsProvider::builder().configure(&config).build(),
        )),
    };
    if let Some(source) = source {
        builder = builder.with_credentials(Arc::new(CachedCredentials::new(source, options)));
    }
    builder
}

fn endpoint_of(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint))
}

/// pylance takes a profile's endpoint only if the profile is named. We must reach the same store as pylance.
fn names_a_profile() -> bool {
    crate::options::environment().any(|(name, value)| name == "AWS_PROFILE" && !value.is_empty())
}

pub(super) fn proxy_of(builder: &AmazonS3Builder) -> ClientOptions {
    let keys = [ClientConfigKey::ProxyUrl, ClientConfigKey::ProxyCaCertificate, ClientConfigKey::ProxyExcludes];
    let settings = keys.into_iter().filter_map(|key| Some((key, builder.get_config_value(&Key::Client(key))?)));
    settings.fold(ClientOptions::new(), |client, (key, value)| client.with_config(key, value))
}

/// Credentials must outlast the request that they sign, with its retries.
const RENEWAL_MARGIN: Duration = Duration::from_secs(180);

#[derive(derive_more::Debug)]
#[debug("CachedCredentials")]
pub(super) struct CachedCredentials {
    source: SharedCredentialsProvider,
    options: StoreOptions,
    /// The credentials, and when they expire if they do.
    cached: Mutex<Option<(Arc<AwsCredential>, Option<SystemTime>)>>,
}

impl CachedCredentials {
    pub(super) fn new(source: SharedCredentialsProvider, options: StoreOptions) -> Self {
        Self { source, options, cached: Mutex::default() }
    }
}

#[async_trait]
impl CredentialProvider for CachedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let needed_until = self.options.environment.now() + RENEWAL_MARGIN;
        if let Some((credential, expiry)) = &*cached
            && expiry.is_none_or(|expiry| expiry > needed_until)
        {
            return Ok(credential.clone());
        }
        let fresh = self.source.provide_credentials().await.map_err(|error| {
            // The debug form of these errors has the service's whole reply, so only their messages are kept.
            Error::Generic { store: "S3", source: format!("no AWS credentials: {}", with_causes(&error)).into() }
        })?;
        let credential = Arc::new(AwsCredential {
            key_id: fresh.access_key_id().to_owned(),
            secret_key: fresh.secret_access_key().to_owned(),
            token: fresh.session_token().map(str::to_owned),
        });
        self.options.note_secrets([credential.secret_key.clone()].into_iter().chain(credential.token.clone()));
        *cached = Some((credential.clone(), fresh.expiry()));
        Ok(credential)
    }
}

//! Hands the AWS SDK's credentials to object_store, and renews them before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::AwsCredential;
use object_store::{CredentialProvider, Error, Result};
use tokio::sync::Mutex;

use crate::StoreOptions;

/// Credentials must outlast the request that they sign, with its retries.
const RENEWAL_MARGIN: Duration = Duration::from_secs(180);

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

impl std::fmt::Debug for CachedCredentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CachedCredentials")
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
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
            Error::Generic { store: "S3", source: format!("no AWS credentials: {causes}").into() }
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

//! Calls another service of AWS with the credentials of a bucket.

use aws_config::meta::region::RegionProviderChain;
use bytes::Bytes;
use lancepack_core::Cause;
use object_store::aws::{AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector};
use tokio::sync::OnceCell;

use super::aws;
use super::builders::s3_builder;
use crate::{Error, Result, StoreOptions};

/// Lance takes this region for a service where nothing names one.
const DEFAULT_REGION: &str = "us-west-2";

/// A service that speaks AWS's JSON protocol, such as DynamoDB. [`Store::aws_service`](crate::Store::aws_service) makes
/// one.
#[derive(derive_more::Debug)]
#[debug("{name}")]
pub struct AwsService {
    name: &'static str,
    origin: String,
    options: StoreOptions,
    connection: OnceCell<Connection>,
}

struct Connection {
    client: HttpClient,
    endpoint: http::Uri,
    region: String,
    credentials: AwsCredentialProvider,
}

impl AwsService {
    pub(crate) fn new(name: &'static str, origin: &str, options: &StoreOptions) -> Self {
        Self { name, origin: origin.to_owned(), options: options.clone(), connection: OnceCell::new() }
    }

    /// Sends one signed request, and never repeats it. Returns the answer's status and its body.
    ///
    /// It fails with [`Error::BadLocation`] if the options are wrong, and with [`Error::Storage`] if no answer came.
    pub async fn call(&self, target: &str, body: String) -> Result<(u16, Bytes)> {
        let redacted = |cause: Cause| self.options.redact(&lancepack_core::message::with_causes(&*cause));
        let connection = self.connection.get_or_try_init(|| self.connect()).await;
        let connection =
            connection.map_err(|cause| Error::BadLocation { uri: self.name.to_owned(), problem: redacted(cause) })?;
        let answer = self.send(connection, target, body).await;
        answer.map_err(|cause| Error::Storage { file: connection.endpoint.to_string(), source: redacted(cause).into() })
    }

    async fn send(&self, connection: &Connection, target: &str, body: String) -> Result<(u16, Bytes), Cause> {
        let request = http::Request::post(&connection.endpoint).header("content-type", "application/x-amz-json-1.0");
        let mut request = request.header("x-amz-target", target).body(body.into())?;
        let credential = connection.credentials.get_credential().await?;
        AwsAuthorizer::new(&credential, self.name, &connection.region).try_authorize(&mut request, None)?;
        let answer = connection.client.execute(request).await?;
        Ok((answer.status().as_u16(), answer.into_body().bytes().await?))
    }

    /// Chooses the region and the endpoint as Lance does. The bucket's own region and S3's endpoint do not count.
    async fn connect(&self) -> Result<Connection, Cause> {
        let Self { name, origin, options, .. } = self;
        let builder = s3_builder(origin, options)?;
        let region = match builder.get_config_value(&AmazonS3ConfigKey::Region) {
            Some(region) => region,
            None => {
                RegionProviderChain::default_provider().region().await.map_or(DEFAULT_REGION.into(), |r| r.to_string())
            }
        };
        let key = format!("{name}_endpoint");
        let named = options.value_of(&key).map(str::to_owned).or_else(|| std::env::var(key.to_uppercase()).ok());
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = named.unwrap_or(format!("https://{name}.{region}.{domain}")).parse::<http::Uri>().ok();
        let endpoint = endpoint
            .filter(|uri| {
                matches!(uri.scheme_str(), Some("http" | "https")) && url::Url::parse(&uri.to_string()).is_ok()
            })
            .ok_or(format!("{key} must be a URL that starts with http:// or https://"))?;
        let client = options.meter().connect(&aws::proxy_of(&builder).with_allow_http(true))?;
        let credentials = aws::credentials(builder.with_region(&region), origin, options).await?;
        Ok(Connection { client, endpoint, region, credentials })
    }
}

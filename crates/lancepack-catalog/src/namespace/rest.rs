//! The client of a REST namespace.

use std::time::Duration;

use async_trait::async_trait;
use lancepack_core::Cause;
use lancepack_core::message::with_causes;
use lancepack_store::StoreOptions;
use lancepack_table::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Method, RequestBuilder, Url};
use serde_json::Value;

use super::properties::Properties;
use super::{NamespaceClient, Operation};
use crate::{Error, Failure, FailureKind};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER_BYTES: usize = 16 << 20;
const LONGEST_MESSAGE_CHARS: usize = 500;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Each request names its delimiter, so one of these serves where a name has the usual delimiter in it.
const SPARE_DELIMITERS: [&str; 4] = ["$", "~", "|", "\u{1f}"];

#[derive(derive_more::Debug)]
#[debug("RestClient")]
pub(super) struct RestClient {
    http: Client,
    base: Url,
    delimiter: String,
    /// Knows the credentials that messages must not show.
    options: StoreOptions,
}

impl RestClient {
    pub(super) fn new(mut properties: Properties) -> Result<Self> {
        let base = Url::parse(&properties.required("uri")?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| Error::bad_property("uri", "must be a URL that starts with http:// or https://"))?;
        let delimiter = properties.take("delimiter").filter(|delimiter| !delimiter.is_empty()).unwrap_or("$".into());
        // A redirect would take the headers, which are credentials, to another server.
        let builder = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let builder = with_tls(builder.default_headers(headers(&mut properties)?), &mut properties)?;
        let http = builder
            .build()
            .map_err(|error| Error::bad_property("tls.*", format!("is wrong: {}", with_causes(&error))))?;
        let options = properties.options.clone();
        properties.warn_of_the_rest();
        Ok(Self { http, base, delimiter, options })
    }

    fn request(&self, operation: Operation, fields: &Value) -> RequestBuilder {
        let (method, kind, verb, has_body) = match operation {
            Operation::ListNamespaces => (Method::GET, "namespace", "list", false),
            Operation::ListTables => (Method::GET, "namespace", "table/list", false),
            Operation::DescribeTable => (Method::POST, "table", "describe", true),
            Operation::ListTableVersions => (Method::POST, "table", "version/list", false),
            Operation::DescribeTableVersion => (Method::POST, "table", "version/describe", true),
            Operation::CreateTableVersion => (Method::POST, "table", "version/create", true),
            Operation::BatchDeleteTableVersions => (Method::POST, "table", "version/delete", true),
        };
        let names = Vec::from_iter(fields["id"].as_array().into_iter().flatten().filter_map(Value::as_str));
        // The root's id is the delimiter alone, and a URL cannot have a dot alone in its path.
        let fits = |delimiter: &&str| match names.is_empty() {
            true => *delimiter != ".",
            false => !names.iter().any(|name| name.contains(delimiter)),
        };
        let delimiter = [&*self.delimiter].into_iter().chain(SPARE_DELIMITERS).find(fits).unwrap_or(&self.delimiter);
        let id = if names.is_empty() { delimiter.to_owned() } else { names.join(delimiter) };
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/v1/{kind}/{}/{verb}",
            url.path().trim_end_matches('/'),
            utf8_percent_encode(&id, ESCAPED)
        ));
        url.query_pairs_mut().append_pair("delimiter", delimiter);
        if has_body {
            return self.http.request(method, url).header(CONTENT_TYPE, "application/json").body(fields.to_string());
        }
        for (key, value) in fields.as_object().into_iter().flatten().filter(|(key, _)| *key != "id") {
            url.query_pairs_mut().append_pair(key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        self.http.request(method, url)
    }

    fn failure(&self, kind: FailureKind, problem: &str) -> Failure {
        Failure::new(kind, String::from_iter(self.options.redact(problem).chars().take(LONGEST_MESSAGE_CHARS)))
    }
}

#[async_trait]
impl NamespaceClient for RestClient {
    async fn call(&self, operation: Operation, request: Value) -> Result<Value, Failure> {
        let answer = exchange(self.request(operation, &request)).await;
        let (status, body) = answer.map_err(|cause| {
            let problem = with_causes(&*cause);
            let kind = match cause.downcast_ref().is_some_and(reqwest::Error::is_connect) {
                // The TLS library's error has no type of its own here.
                true if problem.contains("certificate") => FailureKind::Misconfigured,
                true => FailureKind::Throttled,
                false => FailureKind::Unavailable,
            };
            self.failure(kind, &problem)
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or(Value::Null);
        if (200..300).contains(&status) {
            return Ok(answer);
        }
        let kind = answer["code"].as_u64().and_then(FailureKind::of_namespace_code);
        let text = answer["error"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        Err(self.failure(kind.unwrap_or(FailureKind::of_status(status)), format!("status {status} {text}").trim_end()))
    }
}

async fn exchange(request: RequestBuilder) -> Result<(u16, Vec<u8>), Cause> {
    let (mut answer, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = answer.chunk().await? {
        if body.len() + chunk.len() > LARGEST_ANSWER_BYTES {
            return Err(format!("its answer is longer than {} MiB", LARGEST_ANSWER_BYTES >> 20).into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok((answer.status().as_u16(), body))
}

fn headers(properties: &mut Properties) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in [properties.take_under("headers."), properties.take_under("header.")].concat() {
        // A server may repeat the token without the word before it.
        let secrets = [value.trim(), value.trim().rsplit(' ').next().unwrap_or_default()];
        properties.options.note_secrets(secrets.into_iter().filter(|secret| secret.len() > 3).map(str::to_owned));
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) =
            header.ok_or_else(|| Error::bad_property(&format!("header.{name}"), "is no HTTP header"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn with_tls(mut builder: ClientBuilder, properties: &mut Properties) -> Result<ClientBuilder> {
    let mut read = |key: &str| {
        let read =
            |path| std::fs::read(&path).map_err(|error| Error::bad_property(key, format!("names {path}: {error}")));
        properties.take(key).map(read).transpose()
    };
    let bad = |key| move |_| Error::bad_property(key, "does not name a file in PEM format");
    let authority =
        read("tls.ssl_ca_cert")?.map(|pem| Certificate::from_pem_bundle(&pem).map_err(bad("tls.ssl_ca_cert")));
    match (read("tls.cert_file")?, read("tls.key_file")?) {
        (Some(certificate), Some(key)) => {
            let identity = Identity::from_pem(&[certificate, key].join(&b'\n'));
            builder = builder.identity(identity.map_err(bad("tls.cert_file or tls.key_file"))?);
        }
        (None, None) => {}
        _ => return Err(Error::bad_property("tls.cert_file", "and tls.key_file must be given together")),
    }
    match (authority.transpose()?, properties.switch("tls.assert_hostname", true)?) {
        (authority, true) => Ok(builder.tls_certs_merge(authority.into_iter().flatten())),
        // Any public authority's certificate for any host would pass otherwise.
        (Some(authority), false) => Ok(builder.tls_certs_only(authority).tls_danger_accept_invalid_hostnames(true)),
        (None, false) => Err(Error::bad_property("tls.assert_hostname", "can be false only with tls.ssl_ca_cert")),
    }
}

//! The record in a DynamoDB table, with a row for each version of each Lance table that commits through it.

use async_trait::async_trait;
use lancepack_core::{Error as FileError, ErrorKind};
use lancepack_store::{AwsService, Store, key_as_typed};
use lancepack_table::{ManifestDirectory, Protocol, Version};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::record::Keyed;
use crate::{Failure, FailureKind, Record, Recorded};

const SCHEME: &str = "s3+ddb://";

/// The plain `s3://` URI and the DynamoDB table that an `s3+ddb://` URI names, or `None` for any other URI.
pub(crate) fn split_uri(uri: &str) -> Result<Option<(String, String)>, FileError> {
    let Some((_, rest)) = uri.split_at_checked(SCHEME.len()).filter(|(start, _)| start.eq_ignore_ascii_case(SCHEME))
    else {
        return Ok(None);
    };
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_name = |name: &&str| !name.is_empty() && !name.contains(['&', '#', '?', ' ']);
    match query.strip_prefix("ddbTableName=").filter(is_name) {
        Some(table) => Ok(Some((format!("s3://{location}"), table.to_owned()))),
        None => {
            let problem = "it must end in ?ddbTableName=NAME, and have no other parameter".to_owned();
            Err(FileError::BadLocation { uri: format!("{SCHEME}{location}"), problem })
        }
    }
}

#[derive(Debug)]
pub(crate) struct DynamoDb {
    service: AwsService,
    table: String,
    has_right_keys: OnceCell<()>,
}

impl DynamoDb {
    /// The DynamoDB table `table`, reached with the credentials of `bucket`.
    pub(crate) fn new(bucket: &Store, table: String) -> Self {
        Self { service: bucket.aws_service("dynamodb"), table, has_right_keys: OnceCell::new() }
    }

    fn failure(&self, kind: FailureKind, problem: impl Into<lancepack_core::Cause>) -> Failure {
        Failure::new(kind, problem).of(format!("cannot use the DynamoDB table {}", self.table))
    }

    async fn send(&self, store: &Store, operation: &str, mut request: Value) -> Result<Value, Failure> {
        request["TableName"] = json!(self.table);
        let (status, body) =
            self.service.call(&format!("DynamoDB_20120810.{operation}"), request.to_string()).await.map_err(
                |error| {
                    let is_usage = error.kind() == ErrorKind::Usage;
                    self.failure(if is_usage { FailureKind::Misconfigured } else { FailureKind::Unavailable }, error)
                },
            )?;
        let answer: Value = match serde_json::from_slice(&body) {
            Ok(answer @ Value::Object(_)) if status == 200 => return Ok(answer),
            Ok(answer) if status != 200 => answer,
            _ if status == 200 => return Err(self.failure(FailureKind::Unavailable, "its answer is no JSON object")),
            _ => Value::Null,
        };
        let name = answer["__type"].as_str().and_then(|name| name.rsplit('#').next()).unwrap_or("an error");
        let kind = match name {
            "ConditionalCheckFailedException" => FailureKind::Taken,
            "ResourceNotFoundException" => FailureKind::Misconfigured,
            "ProvisionedThroughputExceededException" | "RequestLimitExceeded" | "ThrottlingException" => {
                FailureKind::Throttled
            }
            "TransactionConflictException" | "ReplicatedWriteConflictException" => FailureKind::Throttled,
            "AccessDeniedException" | "UnrecognizedClientException" | "ExpiredTokenException" => FailureKind::Denied,
            _ => FailureKind::of_status(status),
        };
        let message = answer["message"].as_str().or(answer["Message"].as_str()).unwrap_or_default();
        let problem = format!("{operation} was answered with status {status} and {name}. {message}");
        Err(self.failure(kind, store.options().redact(problem.trim_end())))
    }

    /// Sends a request. Before the first, it checks that a condition on the keys is a condition on one version.
    async fn call(&self, store: &Store, operation: &str, request: Value) -> Result<Value, Failure> {
        let check = || async {
            let answer = self.send(store, "DescribeTable", json!({})).await?;
            let keys = answer["Table"]["KeySchema"].as_array().map_or(&[][..], Vec::as_slice);
            let has =
                |name: &str, kind: &str| keys.iter().any(|key| key["AttributeName"] == name && key["KeyType"] == kind);
            let problem = "it must have the hash key base_uri and the range key version";
            let is_right = has("base_uri", "HASH") && has("version", "RANGE");
            if is_right { Ok(()) } else { Err(self.failure(FailureKind::Misconfigured, problem)) }
        };
        self.has_right_keys.get_or_try_init(check).await?;
        self.send(store, operation, request).await
    }

    fn keyed<'a>(&self, table: &'a Store) -> Result<Keyed<'a>, Failure> {
        let key = key_as_typed(&table.uri()).map_err(|error| self.failure(FailureKind::Misconfigured, error))?;
        Ok(Keyed { table, key })
    }

    fn read_row(&self, table: &Keyed, row: &Value) -> Result<Recorded, Failure> {
        let number = |name: &str| row[name]["N"].as_str().and_then(|number| number.parse().ok());
        match (number("version"), row["path"]["S"].as_str()) {
            (Some(version), Some(path)) => table.recorded(Version(version), path, number("size")),
            _ => Err(self.failure(FailureKind::Invalid, format!("a row of {} has no version or no path", table.key))),
        }
    }

    /// `test` is the function that the row's keys must pass.
    async fn put(&self, table: &Store, recorded: &Recorded, test: &str) -> Result<(), Failure> {
        let keyed = self.keyed(table)?;
        let mut row = keys_of(&keyed, recorded.version);
        row["path"] = json!({ "S": keyed.key_of(&recorded.path) });
        row["committer"] = json!({ "S": "lancepack" });
        if let Some(size) = recorded.size_bytes {
            row["size"] = json!({ "N": size.to_string() });
        }
        let request = json!({ "Item": row, "ConditionExpression": format!("{test}(base_uri) AND {test}(version)") });
        self.call(table, "PutItem", request).await.map(drop)
    }
}

fn keys_of(table: &Keyed, version: Version) -> Value {
    json!({ "base_uri": { "S": table.key }, "version": { "N": version.to_string() } })
}

#[async_trait]
impl Record for DynamoDb {
    fn protocol(&self) -> Protocol {
        Protocol::DynamoDb { table: self.table.clone() }
    }

    async fn latest(&self, table: &Store) -> Result<Option<Recorded>, Failure> {
        let keyed = self.keyed(table)?;
        // DynamoDB refuses an empty key, so it has no table at the root of a bucket.
        if keyed.key.is_empty() {
            return Ok(None);
        }
        let request = json!({
            "KeyConditionExpression": "base_uri = :table",
            "ExpressionAttributeValues": { ":table": { "S": keyed.key } },
            "ScanIndexForward": false,
            "Limit": 1,
            "ConsistentRead": true,
        });
        let answer = self.call(table, "Query", request).await?;
        let rows =
            answer["Items"].as_array().ok_or_else(|| self.failure(FailureKind::Unavailable, "it sent no Items"))?;
        rows.first().map(|row| self.read_row(&keyed, row)).transpose()
    }

    async fn get(&self, table: &Store, version: Version) -> Result<Option<Recorded>, Failure> {
        let keyed = self.keyed(table)?;
        let answer =
            self.call(table, "GetItem", json!({ "Key": keys_of(&keyed, version), "ConsistentRead": true })).await?;
        answer.get("Item").map(|row| self.read_row(&keyed, row)).transpose()
    }

    async fn claim(&self, manifests: &ManifestDirectory, claim: &Recorded) -> Result<Recorded, Failure> {
        self.put(manifests.store(), claim, "attribute_not_exists").await.map(|()| claim.clone())
    }

    async fn repoint(&self, table: &Store, recorded: &Recorded) -> Result<(), Failure> {
        self.put(table, recorded, "attribute_exists").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_names_one_dynamodb_table_and_nothing_else() {
        let parts = ("s3://b/db/docs.lance".to_owned(), "commits".to_owned());
        assert_eq!(split_uri("S3+DDB://b/db/docs.lance?ddbTableName=commits").unwrap(), Some(parts));
        assert_eq!(split_uri("s3://b/zürich").unwrap(), None);
        for query in ["", "?ddbTableName=", "?ddbTableName=a&key=hunter22", "?table=a"] {
            let message = split_uri(&format!("s3+ddb://b/t{query}")).unwrap_err().to_string();
            assert!(message.contains("ddbTableName") && !message.contains("hunter22"), "{message}");
        }
    }
}

//! The requests of Lance's specification of namespaces that maintenance needs, apart from how they travel.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use lancepack_store::Run;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::Instrument;

use crate::{Failure, FailureKind, TableId};

/// A request to a namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Operation {
    ListNamespaces,
    ListTables,
    DescribeTable,
    ListTableVersions,
    DescribeTableVersion,
    CreateTableVersion,
    BatchDeleteTableVersions,
}

/// Sends requests to a namespace.
#[async_trait]
pub trait NamespaceClient: Debug + Send + Sync {
    /// Sends one request, and does not repeat it. The request and the answer have the fields of Lance's specification.
    async fn call(&self, operation: Operation, request: Value) -> Result<Value, Failure>;
}

/// A namespace or a table, and the client through which to ask about it.
#[derive(Debug, Clone)]
pub(super) struct Subject {
    pub client: Arc<dyn NamespaceClient>,
    pub id: TableId,
}

impl Subject {
    /// Sends the fields of `request` that are not null.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        operation: Operation,
        mut request: Value,
    ) -> Result<T, Failure> {
        request["id"] = json!(self.id);
        request.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let span = tracing::debug_span!("namespace", ?operation, id = %self.id);
        // serde's message would repeat a value, which may be a credential.
        let malformed = |_| Failure::new(FailureKind::Unavailable, "its answer does not follow the specification");
        let answer = tokio::select! {
            biased;
            answer = self.client.call(operation, request).instrument(span) => answer,
            () = Run::current().abandons_request() => Err(Failure::new(FailureKind::Unavailable, "interrupted")),
        };
        answer.and_then(|answer| serde_json::from_value(answer).map_err(malformed)).map_err(|failure| {
            let subject = if self.id.is_empty() { "its root".to_owned() } else { self.id.to_string() };
            failure.of(format!("the namespace failed {operation:?} for {subject}"))
        })
    }
}

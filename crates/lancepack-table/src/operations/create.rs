//! Creates a table.

use std::sync::Arc;

use lancepack_core::FileVersion;
use lancepack_fragment::{FileWriter, Schema};
use lancepack_store::Store;

use crate::manifest::{DraftManifest, flags, proto};
use crate::transaction::{Evidence, Transaction};
use crate::{Committer, Error, PlainCommitter, Result, Snapshot, Table};

/// How to create a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CreateOptions {
    /// The version of its data files.
    pub file_version: FileVersion,
    /// Whether rows keep their ids when they move.
    pub stable_row_ids: bool,
    /// Who decides its commits.
    pub committer: Arc<dyn Committer>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self { file_version: FileVersion::STABLE, stable_row_ids: false, committer: Arc::new(PlainCommitter) }
    }
}

impl Table {
    /// Creates an empty table at the root of `store`, and returns its first version.
    pub async fn create(store: Store, schema: &arrow::datatypes::Schema, options: &CreateOptions) -> Result<Snapshot> {
        let table = Self::not_yet_created(store, options.committer.clone());
        let schema = Schema::from_arrow(schema)?;
        FileWriter::check(&schema, options.file_version)?;
        if !table.versions().await?.is_empty() {
            return Err(Error::TableExists { uri: table.store().uri() });
        }
        let stored = schema.to_record();
        let described =
            proto::Operation::Overwrite(proto::Overwrite { fields: stored.fields, schema_metadata: stored.metadata });
        let flags = if options.stable_row_ids { flags::STABLE_ROW_IDS } else { 0 };
        let draft = DraftManifest { schema: schema.clone(), ..DraftManifest::blank(options.file_version, flags) };
        Transaction::new(&table, Vec::new()).commit_first(draft, described, &mut Created(schema)).await
    }
}

struct Created(Schema);

impl Evidence for Created {
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        Ok(is_successor && later.schema().to_arrow() == self.0.to_arrow())
    }
}

//! Whether a column was written under the `lance-encoding:*` settings that its field has now.
//!
//! Changing a setting changes only the manifest. Each data file has the schema of its day, with the settings of then.

use lancepack_core::FileVersion;
use lancepack_core::wire::SchemaRecord;
use memchr::memmem;
use prost::Message;

use super::columns::{Body, FileColumns, Settings};
use crate::{Field, Result, Schema};

/// Calls `visit` with each field at or below `field` that has a column in a file of `version`, and with its settings.
fn each_column<'a>(
    field: &'a Field,
    version: FileVersion,
    around: &Settings,
    visit: &mut impl FnMut(&'a Field, &Settings),
) {
    // These say what a column is, and cannot change once it has been written.
    let is_setting =
        |key: &&str| !["lance-encoding:blob", "lance-encoding:packed"].iter().any(|kind| key.starts_with(kind));
    let own = field.encoding_hints().filter(is_setting).map(|key| (key.to_owned(), field.record.metadata[key].clone()));
    let settings = Settings::from_iter(around.iter().cloned().chain(own));
    if field.is_leaf() || !version.is_structural() {
        visit(field, &settings);
    }
    field
        .children()
        .iter()
        .filter(|_| !field.is_leaf())
        .for_each(|child| each_column(child, version, &settings, visit));
}

impl FileColumns {
    /// The settings of each column. The list is empty if no column has any.
    async fn read_settings(&self) -> Result<Vec<Settings>> {
        let Body::Paged(footer) = &self.body else { return Ok(Vec::new()) };
        let (bytes, mut columns) = (footer.schema(&self.source).await?, Vec::new());
        if memmem::find(&bytes, b"lance-encoding:").is_some() {
            let record = SchemaRecord::decode(bytes).map_err(|error| self.source.damaged(error))?;
            for field in Schema::from_record(record, &self.source.name())?.fields() {
                each_column(field, self.version, &Vec::new(), &mut |_, settings| columns.push(settings.clone()));
            }
        }
        Ok(columns)
    }

    /// The leaves of `field`, a top-level field or a part of one, that the file has under other settings.
    pub(crate) async fn written_otherwise<'a>(&self, field: &'a Field) -> Result<Vec<&'a Field>> {
        let stored = self.settings.get_or_try_init(|| self.read_settings()).await?;
        let mut leaves = Vec::new();
        each_column(field, self.version, &Vec::new(), &mut |leaf, now| {
            let differs = |column: usize| stored.get(column).map_or(!now.is_empty(), |then| then != now);
            let is_paged = leaf.is_leaf() && self.version != FileVersion::Legacy && self.has(leaf);
            leaves.extend((is_paged && self.index_of(leaf).is_ok_and(differs)).then_some(leaf));
        });
        Ok(leaves)
    }
}

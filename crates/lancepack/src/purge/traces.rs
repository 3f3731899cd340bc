//! Tells which fragments may hold bytes of rows or values that are gone.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use lancepack_fragment::{Field, FragmentFiles, FragmentReader};
use lancepack_plan::Stamps;
use lancepack_rows::FragmentId;
use lancepack_store::Workers;
use lancepack_table::{DataFile, Fragment, Snapshot, Version};

use crate::Result;
use crate::files::read_unless_removed;

/// The ids of the fields whose files may keep values that no row has. A dictionary keeps unused values, and a managed
/// blob shares its file with other blobs.
pub(super) fn sharing_field_ids(snapshot: &Snapshot) -> HashSet<i32> {
    let shares = |field: &&Field| {
        matches!(field.to_arrow().data_type(), DataType::Dictionary(..))
            || (field.is_blob() && snapshot.has_managed_blobs())
    };
    snapshot.schema().all_fields().filter(shares).flat_map(Field::descendants).map(Field::id).collect()
}

/// What one purge has found out about data files.
pub(super) struct Traces {
    /// Whether every fragment counts as one with traces.
    are_everywhere: bool,
    /// For each file that has been looked at, whether it has remnants of values beneath its nulls or in its symbol tables.
    has_remnants: HashMap<String, bool>,
}

impl Traces {
    pub(super) async fn new(snapshot: &Snapshot, are_everywhere: bool) -> Result<Self> {
        // The first version's files were written before any value was deleted, so they have no remnants.
        let first = read_unless_removed(snapshot.table(), Version(1)).await?;
        let files = first
            .iter()
            .flat_map(|each| each.fragments())
            .flat_map(Fragment::files)
            .filter(|file| file.base_id.is_none());
        Ok(Self { are_everywhere, has_remnants: files.map(|file| (file.path, false)).collect() })
    }

    /// The fragments of `snapshot` that may have traces. Where the manifest cannot tell, the fragment's files are
    /// decoded.
    pub(super) async fn find(&mut self, workers: &Workers, snapshot: &Snapshot) -> Result<HashSet<FragmentId>> {
        let live: HashSet<_> = snapshot.schema().all_fields().map(Field::id).collect();
        let sharing = sharing_field_ids(snapshot);
        // A column that was dropped, or written again to another file, leaves an id that the schema does not have.
        let is_plain_to_see = |fragment: &&Fragment| {
            self.are_everywhere
                || fragment.deleted_rows() > 0
                || fragment.field_ids().any(|id| !live.contains(&id))
                || fragment.files().any(|file| {
                    !Stamps::of(&file.path).is_purged && file.field_ids.iter().any(|id| sharing.contains(id))
                })
        };
        let (mut found, others): (Vec<_>, Vec<_>) = snapshot.fragments().iter().partition(is_plain_to_see);
        let mut unknown = Vec::new();
        for fragment in &others {
            let alone = fragment.files().zip(snapshot.files_of(fragment)?.each_alone());
            unknown.extend(
                alone.filter(|(file, _)| {
                    !Stamps::of(&file.path).is_purged && !self.has_remnants.contains_key(&file.path)
                }),
            );
        }
        workers.start_stage("looking for traces", unknown.iter().filter_map(|(file, _)| file.size_bytes).sum())?;
        let (read, shared) = (snapshot.clone(), workers.clone());
        let search = async move |(file, alone)| search_file(&read, file, alone, &shared).await;
        self.has_remnants.extend(workers.map_reads(snapshot.table().store(), unknown, search).await?);
        found.extend(
            others.into_iter().filter(|each| each.files().any(|file| self.has_remnants.get(&file.path) == Some(&true))),
        );
        Ok(found.into_iter().map(Fragment::id).collect())
    }
}

async fn search_file(
    table: &Snapshot,
    file: DataFile,
    alone: FragmentFiles,
    workers: &Workers,
) -> Result<(String, bool)> {
    let reader = FragmentReader::open(alone).await?;
    let mut has_remnants = false;
    for field in table.schema().stored_in(&file.field_ids).fields() {
        workers.check()?;
        has_remnants = has_remnants || reader.has_remnants(field, workers).await?;
    }
    workers.advance(file.size_bytes.unwrap_or(0));
    Ok((file.path, has_remnants))
}

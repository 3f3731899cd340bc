//! Balanced tables, which keep their blob columns in a sibling dataset whose rows have the same ids.

mod commit;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::Array;
use lancepack_fragment::{Field, FragmentFiles, FragmentReader, Slice};
use lancepack_rows::{DeletionVector, FragmentId};

use crate::history::Change;
use crate::row_ids::RowIdIndex;
use crate::{Error, Fragment, Result, Snapshot, Table, Version};

/// The dataset that holds the blobs of a balanced table, at the version that belongs to one version of that table.
#[derive(Debug)]
pub struct Sibling {
    snapshot: Snapshot,
    index: RowIdIndex,
}

impl Snapshot {
    /// Whether some columns are in a sibling dataset, as releases 0.19.2 to 0.39.0 stored blobs.
    pub async fn is_balanced(&self) -> Result<bool> {
        let marked = self.schema().fields().iter().any(Field::has_blob_storage_class);
        Ok(marked && self.table().has_sibling().await?)
    }

    /// Whether this version itself names its sibling's version.
    fn has_sibling_link(&self) -> bool {
        self.record.sibling_version != 0
    }

    /// Opens the sibling, if the table is balanced.
    pub async fn sibling(&self) -> Result<Option<Sibling>> {
        if !self.has_sibling_link() && !self.is_balanced().await? {
            return Ok(None);
        }
        let Some(version) = self.sibling_link().await?.version else { return Ok(None) };
        let snapshot =
            self.table().open_beside(self.table().store().child(Sibling::DIRECTORY)?).await?.at(version).await?;
        if !self.has_stable_row_ids() || !snapshot.has_stable_row_ids() {
            let reason = "its rows have no stable ids to link them by".to_owned();
            return Err(Error::SiblingUnknown { uri: snapshot.table().store().uri(), reason });
        }
        Ok(Some(Sibling { index: RowIdIndex::new(&snapshot, |_| true).await?, snapshot }))
    }
}

impl Table {
    /// Whether there is a sibling dataset inside the table, whether or not the latest version still uses it.
    pub(crate) async fn has_sibling(&self) -> Result<bool> {
        Ok(!self.store().names(&format!("{}/{}", Sibling::DIRECTORY, crate::ManifestDirectory::NAME)).await?.is_empty())
    }
}

impl Sibling {
    /// The sibling's directory, inside that of its table.
    pub const DIRECTORY: &str = "_blobs";

    /// The sibling's own version.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Whether the sibling has values for one of its table's columns.
    pub fn holds(&self, field: &Field) -> bool {
        field.has_blob_storage_class() && self.snapshot.schema().fields().iter().any(|own| own.id() == field.id())
    }

    /// Where the values of `field` are for some rows of one of the table's fragments, in order.
    ///
    /// Current Lance writes the column into the table's own files, as null where it never saw the value. So a value
    /// there takes precedence, and the sibling supplies the rest.
    pub async fn slices(
        &self,
        table: &Snapshot,
        fragment: &Fragment,
        field: &Field,
        rows: &[Range<u32>],
    ) -> Result<Vec<Slice>> {
        let ids = table.row_ids(fragment).await?.of_rows(rows);
        let own = Arc::new(table.files_of(fragment)?);
        let mut has_own_value = Vec::new();
        if own.has(field) {
            let reader = FragmentReader::open((*own).clone()).await?;
            let fields = std::slice::from_ref(field);
            for batch in reader.batches(fields, rows, 1 << 20).await? {
                let values = reader.read(fields, &batch.rows).await?.remove(0);
                has_own_value.extend((0..values.len()).map(|row| values.is_valid(row)));
            }
        }
        let mut slices: Vec<Slice> = Vec::new();
        let mut opened: BTreeMap<FragmentId, Arc<FragmentFiles>> = BTreeMap::new();
        for (position, offset) in rows.iter().flat_map(Clone::clone).enumerate() {
            let found = self.index.candidates(ids[position]).max();
            let (files, offset) = match found.filter(|_| has_own_value.get(position) != Some(&true)) {
                None => (&own, offset),
                Some(address) => {
                    if let Entry::Vacant(entry) = opened.entry(address.fragment()) {
                        entry.insert(Arc::new(self.snapshot.files_of(self.snapshot.existing(address.fragment())?)?));
                    }
                    (&opened[&address.fragment()], address.offset())
                }
            };
            let continued = slices.last_mut().filter(|last| Arc::ptr_eq(&last.fragment, files));
            match continued
                .map(|slice| &mut slice.rows)
                .filter(|rows| rows.last().is_some_and(|last| last.end <= offset))
            {
                Some(rows) if rows[rows.len() - 1].end == offset => rows.last_mut().expect("not empty").end += 1,
                Some(rows) => rows.push(offset..offset + 1),
                None => slices.push(Slice::new(files.clone(), std::iter::once(offset..offset + 1).collect())),
            }
        }
        Ok(slices)
    }

    /// The sibling as if every row that is not live in `table` were deleted from it. The result exists only in memory.
    pub async fn without_dead_rows(&self, table: &Snapshot) -> Result<Snapshot> {
        let mut live: BTreeMap<FragmentId, roaring::RoaringBitmap> = BTreeMap::new();
        for fragment in table.fragments() {
            let deleted = table.deletions(fragment).await?;
            for (_, id) in table.row_ids(fragment).await?.live(&deleted) {
                if let Some(address) = self.index.candidates(id).max() {
                    live.entry(address.fragment()).or_default().insert(address.offset());
                }
            }
        }
        let dead = self.snapshot.fragments().iter().map(|fragment| {
            let live = live.remove(&fragment.id()).unwrap_or_default();
            (fragment.id(), DeletionVector::keeping(&live, fragment.physical_rows()))
        });
        Ok(self.snapshot.with_deletions(dead.collect()))
    }
}

/// Which version of its sibling holds the blobs of one version of a balanced table.
///
/// A manifest used to name that version. Current Lance drops the link on every commit, so it is found by walking back
/// to the last manifest that has it.
#[derive(Debug, Clone, PartialEq)]
pub struct SiblingLink {
    /// The sibling's version, unless the table has no blobs there.
    pub version: Option<Version>,
    /// The versions of the table that the walk passed, newest first. Removing any of them would lose the link.
    pub walked: Vec<Version>,
}

impl Snapshot {
    /// Walks back to the last version that names a version of the sibling.
    pub async fn sibling_link(&self) -> Result<SiblingLink> {
        let table = self.table();
        let unknown = |reason| Err(Error::SiblingUnknown { uri: table.store().name_of(Sibling::DIRECTORY), reason });
        let mut walked = Vec::new();
        let mut version = self.version();
        loop {
            let summary = match table.summary(version).await {
                Err(Error::Conflict { .. }) => {
                    return unknown(format!(
                        "a later Lance dropped the link, and version {version} has been cleaned up"
                    ));
                }
                summary => summary?,
            };
            walked.push(version);
            version = match summary.change {
                _ if summary.sibling_version.is_some() => {
                    return Ok(SiblingLink { version: summary.sibling_version, walked });
                }
                Change::Overwrote => break,
                Change::Restored(restored) if restored < version => restored,
                Change::Unknown => return unknown(format!("version {version} does not say what it changed")),
                _ if version.0 <= 1 => break,
                _ => Version(version.0 - 1),
            };
        }
        Ok(SiblingLink { version: None, walked })
    }
}

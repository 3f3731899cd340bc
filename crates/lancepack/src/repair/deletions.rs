//! Plans what takes the place of each deletion file that is missing or damaged.

use std::collections::HashMap;

use lancepack_core::ErrorKind;
use lancepack_rows::DeletionVector;
use lancepack_table::{Fragment, RowIds, Snapshot};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::content::ContentRepair;
use super::records::DamagedFragment;
use crate::files::unless_removed;
use crate::{Result, TablePart};

impl ContentRepair {
    /// Rebuilds lost deletion files. A fragment's deletions only grow, and the manifest has their number. So if older
    /// versions and stable row ids reveal that many deleted rows, those rows are exactly the lost set.
    pub(super) async fn plan_deletions(&mut self, damaged: &[DamagedFragment]) -> Result<()> {
        let has_lost_them = |each: &&DamagedFragment| {
            !self.mend.removes(each.position)
                && each.findings.iter().any(|found| matches!(found.part, TablePart::Deletions(_)))
        };
        let lost: Vec<_> = damaged.iter().filter(has_lost_them).collect();
        if lost.is_empty() {
            return Ok(());
        }
        let snapshot = self.mend.preview();
        let mut earlier = self.earlier_deletions(&lost).await?;
        let mut live_ids = self.live_row_ids_outside(&snapshot, damaged).await?;
        for DamagedFragment { position, fragment, .. } in lost.into_iter().rev() {
            let mut deleted = earlier.remove(position).unwrap_or_default();
            // An updated row keeps its stable id, and is deleted where it was.
            if let Some(ids) = readable_row_ids(&snapshot, fragment).await? {
                let rows = (0..).zip(ids.iter()).filter(|(offset, _)| !deleted.contains(*offset));
                deleted |=
                    rows.filter(|(_, id)| !live_ids.insert(id.0)).map(|(offset, _)| offset).collect::<RoaringBitmap>();
            }
            let (id, known, recorded) = (fragment.id(), deleted.len(), u64::from(fragment.deleted_rows()));
            self.notes.actions.push(format!(
                "Write a deletion file for fragment {id}, with the {known} rows that are known to be deleted."
            ));
            if known != recorded || recorded == 0 {
                let rows = if recorded > known { (recorded - known).to_string() } else { "The".to_owned() };
                let among = u64::from(fragment.physical_rows()) - known;
                self.notes.losses.push(format!(
                    "{rows} deleted rows of fragment {id} come back. Only its deletion file said which of its {among} rows they are."
                ));
                self.reindex(*position, |_| true);
            }
            self.mend.set_deletions(*position, DeletionVector::from(deleted));
        }
        Ok(())
    }

    /// For each fragment's position, its deleted rows in the version before the first that had the lost file.
    async fn earlier_deletions(&self, lost: &[&DamagedFragment]) -> Result<HashMap<usize, RoaringBitmap>> {
        let table = self.latest.table();
        let mut waiting = lost.to_vec();
        let mut found = HashMap::new();
        let mut previous: Option<Snapshot> = None;
        let mut reader = table.read_versions(self.history.clone());
        while let Some((version, outcome)) = reader.next().await.filter(|_| !waiting.is_empty()) {
            self.workers.check()?;
            let Some(snapshot) = unless_removed(table, version, outcome).await? else { continue };
            let has_the_file = |each: &mut &DamagedFragment| {
                snapshot.fragment(each.fragment.id()).is_some_and(|then| then.has_same_deletions(&each.fragment))
            };
            for DamagedFragment { position, fragment, .. } in waiting.extract_if(.., has_the_file) {
                // Across a gap in the history, a restore may have brought rows back.
                let Some(before) = previous.as_ref().filter(|before| before.version().0 + 1 == version.0) else {
                    continue;
                };
                let Some(then) = before.fragments().iter().find(|then| share_a_file(then, fragment)) else { continue };
                match before.deletions(then).await {
                    Err(error) if error.kind() == ErrorKind::Damaged => {}
                    deleted => drop(found.insert(*position, deleted?.offsets().clone())),
                }
            }
            previous = Some(snapshot);
        }
        Ok(found)
    }

    /// The stable ids of the rows whose fragments have a whole deletion file.
    async fn live_row_ids_outside(&self, snapshot: &Snapshot, damaged: &[DamagedFragment]) -> Result<RoaringTreemap> {
        let mut live = RoaringTreemap::new();
        for (position, fragment) in snapshot.fragments().iter().enumerate().filter(|_| snapshot.has_stable_row_ids()) {
            let deleted = match snapshot.deletions(fragment).await {
                Err(_) if damaged.iter().any(|each| each.position == position) => continue,
                deleted => deleted?,
            };
            let ids = readable_row_ids(snapshot, fragment).await?;
            live.extend(ids.iter().flat_map(|ids| ids.live(&deleted)).map(|(_, id)| id.0));
        }
        Ok(live)
    }
}

/// The stable ids of a fragment's rows, unless it has none or they were in a file that is lost. Without them fewer rows
/// are known to be deleted, which the plan then reports.
async fn readable_row_ids(snapshot: &Snapshot, fragment: &Fragment) -> Result<Option<RowIds>> {
    match snapshot.row_ids(fragment).await {
        Err(error) if error.kind() == ErrorKind::Damaged && fragment.spilled_field_ids().next().is_some() => Ok(None),
        ids => Ok(Some(ids?).filter(|_| snapshot.has_stable_row_ids())),
    }
}

/// Whether two records are of one fragment. A fragment can get a new id, but never shares its data files.
fn share_a_file(one: &Fragment, other: &Fragment) -> bool {
    one.files().any(|file| other.files().any(|its| its.path == file.path))
}

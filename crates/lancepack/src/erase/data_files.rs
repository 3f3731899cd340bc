//! Writes data files again without the rows to erase.
//!
//! Other rows keep their offsets: a copy of some other row stands in for each erased one, and is marked as deleted. So
//! the order, the row ids and the deletions of every version still hold, and all versions can share the new file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lancepack_core::FileVersion;
use lancepack_fragment::{Field, FragmentFiles, RewriteOptions, Schema, Slice, check_rewrite, rewrite};
use lancepack_plan::Stamps;
use lancepack_rows::DeletionVector;
use lancepack_store::{Store, UndoLog};
use lancepack_table::{DataFile, Mend, Snapshot};
use roaring::RoaringBitmap;

use super::holders::name_of;
use super::outputs::Outputs;
use super::traces::FragmentTraces;
use crate::Result;
use crate::context::Context;
use crate::memory::workers_for_rewriting;
use crate::work::locate;

/// Some files of a fragment that are written again as one, and all that the new file depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Replacement {
    names: Vec<String>,
    field_ids: Vec<i32>,
    rows: Vec<u32>,
}

impl Replacement {
    /// The replacements that a fragment needs, each with its files.
    pub(super) fn all_of(snapshot: &Snapshot, traces: &FragmentTraces) -> Result<Vec<(Self, Vec<usize>)>> {
        let fragment = &snapshot.fragments()[traces.position];
        let files = snapshot.files_of(fragment)?.files;
        // Lance reads the legacy files of a fragment batch by batch side by side, and a new file has other batches.
        let groups = match fragment.versions().any(|version| version == FileVersion::Legacy) {
            true => vec![Vec::from_iter(0..files.len())],
            false => traces.files.iter().map(|&at| vec![at]).collect(),
        };
        let is_live = |id: &i32| {
            fragment.spilled_field_ids().chain(snapshot.schema().all_fields().map(Field::id)).any(|live| live == *id)
        };
        let describe = |group: Vec<usize>| {
            let names = group.iter().map(|&at| name_of(&files[at])).collect();
            let field_ids = group.iter().flat_map(|&at| files[at].field_ids.iter().copied()).filter(is_live).collect();
            (Self { names, field_ids, rows: traces.rows.iter().collect() }, group)
        };
        Ok(groups.into_iter().map(describe).collect())
    }
}

pub(super) struct DataFiles {
    /// The directory of each data file that lies under the table, by the file's name there.
    directories: HashMap<String, Store>,
    written: HashMap<Replacement, Vec<DataFile>>,
}

impl DataFiles {
    pub(super) fn new(directories: HashMap<String, Store>) -> Self {
        Self { directories, written: HashMap::new() }
    }

    /// Makes `mend` take the traces out of one fragment of `snapshot`.
    pub(super) async fn replace(
        &mut self,
        context: &Context,
        snapshot: &Snapshot,
        traces: &FragmentTraces,
        (mend, outputs): (&mut Mend, &mut Outputs),
    ) -> Result<()> {
        let (position, fragment) = (traces.position, &snapshot.fragments()[traces.position]);
        let deleted = DeletionVector::from(snapshot.deletions(fragment).await?.offsets() | &traces.rows);
        if deleted.count() == u64::from(fragment.physical_rows()) {
            mend.remove_fragment(position);
            return Ok(());
        }
        // The deletion file is written again in any case, since it may lie under another base path.
        mend.set_deletions(position, deleted);
        let (old, located) = (Vec::from_iter(fragment.files()), snapshot.files_of(fragment)?);
        for (replacement, group) in Replacement::all_of(snapshot, traces)? {
            let first = &old[group[0]];
            // The new file lies beside the old one, where every branch that shares that one can reach it.
            let beside = self.directories.get(&first.stored_name()).filter(|directory| {
                first.base_id.is_some()
                    && snapshot.table().store().child("data").is_ok_and(|own| own.name() != directory.name())
            });
            let (directory, base_id) = match beside {
                Some(_) => (located.files[group[0]].directory.clone(), first.base_id),
                None => (snapshot.table().store().child("data")?, None),
            };
            let mut key = replacement.clone();
            key.names.push(beside.unwrap_or(&directory).name());
            if !self.written.contains_key(&key) {
                let files = FragmentFiles {
                    files: group.iter().map(|&at| located.files[at].clone()).collect(),
                    ..located.clone()
                };
                let version = group.iter().map(|&at| old[at].version).max().unwrap_or(first.version);
                let source = Source { files: Arc::new(files), version, stamps: Stamps::of(&first.path) };
                let new = source.write(context, snapshot, &replacement, &directory, outputs).await?;
                self.written.insert(key.clone(), new);
            }
            let mut paths = Vec::from_iter(group.iter().map(|&at| old[at].path.clone()));
            if self.written[&key].is_empty() {
                mend.replace_files(position, &paths, None);
            }
            for mut file in self.written[&key].iter().cloned() {
                file.base_id = base_id;
                outputs.note_use(&file.path);
                mend.replace_files(position, &std::mem::take(&mut paths), Some(file));
            }
        }
        Ok(())
    }
}

struct Source {
    files: Arc<FragmentFiles>,
    version: FileVersion,
    stamps: Stamps,
}

impl Source {
    /// Writes the columns, and beside them any row ids and lineage. Those must not repeat, so they get no stand-ins.
    async fn write(
        &self,
        context: &Context,
        snapshot: &Snapshot,
        replacement: &Replacement,
        directory: &Store,
        outputs: &mut Outputs,
    ) -> Result<Vec<DataFile>> {
        let workers = &workers_for_rewriting(&context.workers, snapshot, &[])?;
        workers.start_stage("rewriting", self.files.files.iter().filter_map(|file| file.size_bytes).sum())?;
        let (columns, lineage): (Vec<i32>, Vec<i32>) = replacement.field_ids.iter().partition(|&&id| id >= 0);
        let erased = RoaringBitmap::from_iter(&replacement.rows);
        let parts: [(Schema, Vec<Slice>); 2] = [
            (snapshot.schema().stored_in(&columns), with_stand_ins(&self.files, erased)),
            (snapshot.stored_schema().stored_in(&lineage), with_stand_ins(&self.files, RoaringBitmap::new())),
        ];
        let mut written = Vec::new();
        for (schema, slices) in parts {
            if schema.fields().is_empty() {
                continue;
            }
            let needs_2_2 = schema.all_fields().any(Field::is_blob_v2);
            let mut options =
                RewriteOptions::new(if needs_2_2 { self.version.max(FileVersion::V2_2) } else { self.version });
            options.scrubs = true;
            // Stand-ins are out of order.
            let place = self.stamps.place.clone().filter(|_| replacement.rows.is_empty());
            let path = Stamps { is_purged: true, place }.applied_to(&snapshot.new_data_path());
            let log = UndoLog::new(directory);
            outputs.add(&path, log.clone());
            let file = DataFile::from(rewrite(log.store(), &path, &schema, &slices, &options, workers).await?.0);
            // The old file goes at once, so the new one is compared with it.
            let new = locate(directory, &file, self.files.physical_rows, &slices[0]);
            check_rewrite(schema.fields(), &slices, new, workers).await?;
            outputs.files += 1;
            outputs.bytes += file.size_bytes.unwrap_or(0);
            written.push(file);
        }
        Ok(written)
    }
}

/// All rows of `files`, with the others taking turns in the places of the `erased` ones. Some row must stay.
fn with_stand_ins(files: &Arc<FragmentFiles>, erased: RoaringBitmap) -> Vec<Slice> {
    let rows = files.physical_rows;
    let kept = Vec::from_iter(DeletionVector::from(erased).live_ranges(rows));
    let mut stand_ins = kept.iter().cloned().flatten().cycle();
    let mut slices: Vec<Vec<Range<u32>>> = Vec::new();
    let mut push = |range: Range<u32>| match slices.last_mut().and_then(|slice| Some((slice.last()?.end, slice))) {
        _ if range.is_empty() => {}
        Some((end, slice)) if end == range.start => slice.last_mut().into_iter().for_each(|last| last.end = range.end),
        Some((end, slice)) if end < range.start => slice.push(range),
        _ => slices.push(vec![range]),
    };
    let mut end = 0;
    for range in kept.iter().cloned().chain([rows..rows; 1]) {
        stand_ins.by_ref().take((range.start - end) as usize).for_each(|row| push(row..row + 1));
        end = range.end;
        push(range);
    }
    slices.into_iter().map(|ranges| Slice::new(files.clone(), ranges)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_other_row_keeps_its_offset_and_no_erased_row_is_read() {
        for erased in [vec![], vec![0], vec![5], vec![0, 1, 2, 4, 5], vec![2, 3]] {
            let slices = with_stand_ins(&Arc::new(FragmentFiles::new(Vec::new(), 6)), erased.iter().collect());
            let sources = Vec::from_iter(slices.into_iter().flat_map(|slice| slice.rows).flatten());
            assert!(sources.len() == 6 && sources.iter().all(|row| !erased.contains(row)));
            assert!((0..6).all(|row| erased.contains(&row) || sources[row as usize] == row));
        }
    }
}

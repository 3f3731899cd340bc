//! Works out how to write a lost data file again, from the fragments that it replaced.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use lancepack_core::{Error as FileError, ErrorKind, FileVersion};
use lancepack_fragment::{Field, FragmentFiles, Slice, check_rewrite};
use lancepack_plan::{RunPlace, Stamps};
use lancepack_rows::{FragmentId, RowMoves, Share};
use lancepack_sort::Order;
use lancepack_table::{DataFile, Fragment, Origin, Snapshot};

use super::content::ContentRepair;
use super::new_file::{NewFile, Sort};
use crate::Result;
use crate::verify::Checker;

impl ContentRepair {
    /// How to write `file` again, if its rows are still whole somewhere and their order in it is known.
    pub(super) async fn rebuild_from(
        &self,
        origin: &Origin,
        position: usize,
        file: &DataFile,
    ) -> Result<Option<NewFile>> {
        let Origin { before, new, .. } = origin;
        // A legacy table has its dictionaries in its schema, and they do not fit files of a later version.
        let is_migrated = before.file_version() == FileVersion::Legacy && file.version != FileVersion::Legacy;
        let has_columns = file.field_ids.iter().any(|&id| id >= 0);
        let schema = if is_migrated && has_columns {
            before.schema_for(file.version)
        } else {
            self.latest.stored_schema().clone()
        };
        let schema = schema.stored_in(&file.field_ids);
        let Some(mut shares) = self.rows_of_outputs(origin).await?.filter(|_| !schema.fields().is_empty()) else {
            return Ok(None);
        };
        let own = position_of(new, file);
        let mut witness = None;
        for (other, fragment) in new.iter().enumerate().filter(|(other, _)| *other != own) {
            let checker = Checker { snapshot: self.latest.clone(), ..self.checker() };
            if witness.is_none() && checker.damaged_files(fragment).await?.is_empty() {
                witness = Some((other, self.readable_files(&self.latest, fragment).await?));
            }
        }

        let new_path = || self.latest.new_data_path();
        let path = Stamps { is_purged: false, ..Stamps::of(&file.path) }.applied_to(&new_path());
        let replaces = vec![file.path.clone()];
        let mut rebuilt =
            NewFile { position, replaces, path, schema, version: file.version, slices: Vec::new(), sort: None };
        if let Some(place) = sorted_place(origin, file) {
            let order = Order::from_code(&place.order, before.schema());
            let Some(order) = order.filter(|order| witness.is_some() || is_repeatable(order, origin)) else {
                return Ok(None);
            };
            let outputs = new.iter().map(|new| (new_path(), new.physical_rows())).collect();
            rebuilt.slices = shares.concat();
            rebuilt.sort = Some(Sort { order, outputs, wanted: own, witness });
            return Ok(Some(rebuilt));
        }
        // Another file of the same compaction must agree with its sources.
        if let Some((other, files)) = witness {
            match check_rewrite(rebuilt.schema.fields(), &shares[other], files, &self.workers).await {
                Err(error)
                    if matches!(error, FileError::RewriteDiffers { .. }) || error.kind() == ErrorKind::Damaged =>
                {
                    return Ok(None);
                }
                outcome => outcome?,
            }
        }
        rebuilt.slices = shares.swap_remove(own);
        Ok(Some(rebuilt))
    }

    /// A fragment's files. A lost file may have had row ids and lineage, which are then rebuilt as any other column is.
    async fn readable_files(&self, snapshot: &Snapshot, fragment: &Fragment) -> Result<FragmentFiles> {
        let needs_lineage = self.latest.has_spilled_lineage();
        Ok(if needs_lineage { snapshot.files_with_lineage(fragment).await? } else { snapshot.files_of(fragment)? })
    }

    /// For each fragment that a compaction wrote, the rows that went into it before any sort, in files that are whole.
    async fn rows_of_outputs(&self, origin: &Origin) -> Result<Option<Vec<Vec<Slice>>>> {
        let Origin { before, old, new, .. } = origin;
        let rows =
            |fragments: &[Fragment], of: fn(&Fragment) -> u32| fragments.iter().map(of).map(u64::from).sum::<u64>();
        if rows(old, Fragment::live_rows) != rows(new, Fragment::physical_rows)
            || before.check_readable().is_err()
            || before.is_balanced().await?
            || !origin.is_compaction().await?
        {
            return Ok(None);
        }
        let (mut sources, mut deletions) = (Vec::new(), Vec::new());
        for fragment in old {
            let deleted = match before.deletions(fragment).await {
                Err(error) if error.kind() == ErrorKind::Damaged => return Ok(None),
                deleted => deleted?,
            };
            let Some(rows) = Box::pin(self.whole_rows_of(origin, fragment)).await? else { return Ok(None) };
            sources.push(rows);
            deletions.push((fragment.id(), fragment.physical_rows(), deleted));
        }
        let moves = RowMoves::new(deletions, new.iter().map(|new| (FragmentId(0), new.physical_rows())).collect());
        let slices = |share: Share| select(&sources[share.source], &share.rows);
        Ok(Some(moves.shares().map(|shares| shares.into_iter().flat_map(slices).collect()).collect()))
    }

    /// All rows of a fragment that a compaction read. If that fragment is damaged too, the compaction may have copied
    /// the damage from it, and its rows are taken from the compaction before.
    async fn whole_rows_of(&self, origin: &Origin, fragment: &Fragment) -> Result<Option<Vec<Slice>>> {
        let before = &origin.before;
        if (Checker { snapshot: before.clone(), ..self.checker() }).damaged_files(fragment).await?.is_empty() {
            let all = Vec::from([0..fragment.physical_rows(); 1]);
            return Ok(Some(vec![Slice::new(Arc::new(self.readable_files(before, fragment).await?), all)]));
        }
        let [file] = &Vec::from_iter(fragment.files())[..] else { return Ok(None) };
        let history = &self.history[..self.history.partition_point(|version| *version <= before.version())];
        let Some(earlier) = before.table().origins(std::slice::from_ref(&file.path), history).await?.remove(&file.path)
        else {
            return Ok(None);
        };
        let own = position_of(&earlier.new, file);
        let is_plain_copy = sorted_place(&earlier, file).is_none()
            && earlier.new[own].files().count() == 1
            && earlier.before.file_version() == before.file_version();
        let outputs = if is_plain_copy { self.rows_of_outputs(&earlier).await? } else { None };
        Ok(outputs.map(|mut outputs| outputs.swap_remove(own)))
    }
}

fn position_of(fragments: &[Fragment], file: &DataFile) -> usize {
    fragments.iter().position(|new| new.files().any(|each| each.path == file.path)).expect("that is how it was found")
}

/// The place of `file` in its run, if the compaction sorted its rows. Rows already in the run kept their order.
fn sorted_place(origin: &Origin, file: &DataFile) -> Option<RunPlace> {
    let is_in_run = |fragment: &Fragment, place: &RunPlace| {
        let mut places = fragment.files().filter_map(|file| Stamps::of(&file.path).place);
        places.any(|its| its.order == place.order && its.run == place.run)
    };
    // A file of row ids and lineage has no stamp of its own.
    let place = origin.new[position_of(&origin.new, file)].files().find_map(|file| Stamps::of(&file.path).place);
    place.filter(|place| !origin.old.iter().all(|fragment| is_in_run(fragment, place)))
}

/// Whether sorting again gives the same order. Release 0.1.0 clustered long values by their first bytes alone.
fn is_repeatable(order: &Order, origin: &Origin) -> bool {
    let may_be_long = |field: &Field| {
        let data_type = field.to_arrow().data_type().clone();
        field.children().is_empty() && !data_type.is_primitive() && data_type != DataType::Boolean
    };
    let has_long_keys = order.columns().iter().flat_map(Field::descendants).any(may_be_long);
    !(order.is_clustered() && has_long_keys && origin.lancepack_release.as_deref() == Some("0.1.0"))
}

/// The rows at the ascending positions `wanted`, among all rows of `slices`.
fn select(slices: &[Slice], wanted: &[Range<u32>]) -> Vec<Slice> {
    let mut selected = Vec::new();
    let mut first = 0;
    for slice in slices {
        let mut rows = Vec::new();
        for run in &slice.rows {
            let end = first + run.len() as u32;
            let overlapping =
                wanted[wanted.partition_point(|each| each.end <= first)..].iter().take_while(|each| each.start < end);
            let in_file = |position: u32| run.start + (position.clamp(first, end) - first);
            rows.extend(overlapping.map(|each| in_file(each.start)..in_file(each.end)));
            first = end;
        }
        selected.extend((!rows.is_empty()).then(|| Slice::new(slice.fragment.clone(), rows)));
    }
    selected
}

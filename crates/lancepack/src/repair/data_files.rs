//! Plans what becomes of each data file that is missing or damaged.
//!
//! In order of preference: rebuild the file from older files, keep the rows that still decode, or give the file up.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use lancepack_core::{ErrorKind, FileVersion};
use lancepack_fragment::{Field, FragmentFiles, FragmentReader, Slice};
use lancepack_rows::DeletionVector;
use lancepack_table::{DataFile, Fragment, Origin, Snapshot};
use roaring::RoaringBitmap;

use super::content::ContentRepair;
use super::new_file::NewFile;
use super::records::DamagedFragment;
use crate::verify::Checker;
use crate::{Result, TablePart};

/// A file that is written again without the rows that do not decode.
struct Salvaged {
    new: NewFile,
    file: DataFile,
    /// The rows that do not decode, and were not deleted.
    lost: RoaringBitmap,
    /// Whether those rows stay, with nulls for the file's columns.
    become_null: bool,
}

impl ContentRepair {
    pub(super) async fn plan_data_files(&mut self, damaged: &[DamagedFragment]) -> Result<()> {
        let checker = self.checker();
        let snapshot = &checker.snapshot;
        let mut lost = Vec::new();
        for damaged in
            damaged.iter().filter(|each| each.findings.iter().any(|found| matches!(found.part, TablePart::DataFile(_))))
        {
            lost.push((damaged, checker.damaged_files(&damaged.fragment).await?));
        }
        let paths: Vec<_> = lost.iter().flat_map(|(_, files)| files).map(|file| file.path.clone()).collect();
        let origins = self.latest.table().origins(&paths, &self.history).await?;
        for (DamagedFragment { position, fragment, .. }, files) in lost {
            let deleted = match snapshot.deletions(fragment).await {
                Err(error) if error.kind() == ErrorKind::Damaged => None,
                deleted => Some(deleted?.offsets().clone()),
            };
            let (mut rebuilt, mut salvaged, mut gone) = (Vec::new(), Vec::new(), Vec::new());
            for file in &files {
                if let Some(origin) = origins.get(&file.path)
                    && let Some(new) = self.rebuild_from(origin, *position, file).await?
                {
                    rebuilt.push(new);
                } else if let Some(found) = self.salvage(*position, file, &files, deleted.as_ref()).await? {
                    salvaged.push(found);
                } else {
                    gone.push(file.clone());
                }
            }
            if gone.is_empty() || self.drop_files(snapshot, *position, &gone, &origins) {
                let describe =
                    |new: &NewFile| format!("Rebuild data/{} from the fragments that it replaced.", new.replaces[0]);
                self.notes.actions.extend(rebuilt.iter().map(describe));
                self.new_files.extend(rebuilt);
                self.keep_salvaged(snapshot, salvaged, deleted, &origins);
            }
        }
        Ok(())
    }

    /// Plans to keep the rows of `file` that decode. `deleted` is `None` if the fragment's deletion file is lost too.
    async fn salvage(
        &self,
        position: usize,
        file: &DataFile,
        damaged: &[DataFile],
        deleted: Option<&RoaringBitmap>,
    ) -> Result<Option<Salvaged>> {
        let checker = self.checker();
        let snapshot = &checker.snapshot;
        let fragment = &snapshot.fragments()[position];
        let schema = snapshot.stored_schema().stored_in(&file.field_ids);
        let (mut alone, mut whole) = (snapshot.files_of(fragment)?, snapshot.files_of(fragment)?);
        alone.files.retain(|each| each.path == file.stored_name());
        whole.files.retain(|each| damaged.iter().all(|damaged| each.path != damaged.stored_name()));
        // New ids for a fragment's rows are a smaller loss than some of the rows.
        if snapshot.schema().stored_in(&file.field_ids).fields().is_empty() {
            return Ok(None);
        }
        let Some(unreadable) = unreadable_rows(&checker, &alone).await? else { return Ok(None) };
        let has_lineage = schema.fields().iter().any(|field| field.id() < 0);
        let become_null =
            !whole.files.is_empty() && !has_lineage && can_become_null(snapshot, fragment, std::slice::from_ref(file));
        if deleted.is_none() && !unreadable.is_empty() && !become_null {
            return Ok(None);
        }
        let Some(slices) = salvaged_slices(alone, &unreadable, become_null.then_some(whole)) else { return Ok(None) };
        let (replaces, path) = (vec![file.path.clone()], snapshot.new_data_path());
        let new = NewFile { position, replaces, path, schema, version: file.version, slices, sort: None };
        let lost = deleted.map_or(unreadable.clone(), |deleted| &unreadable - deleted);
        Ok(Some(Salvaged { new, file: file.clone(), lost, become_null }))
    }

    fn keep_salvaged(
        &mut self,
        snapshot: &Snapshot,
        salvaged: Vec<Salvaged>,
        mut deleted: Option<RoaringBitmap>,
        origins: &HashMap<String, Origin>,
    ) {
        for Salvaged { new, file, lost, become_null } in salvaged {
            let (position, files) = (new.position, std::slice::from_ref(&file));
            self.notes
                .actions
                .push(format!("Write data/{} again, from its rows that can be read.", file.stored_name()));
            if let Some((first, last)) = lost.min().zip(lost.max()) {
                let id = snapshot.fragments()[position].id();
                let which = format!("{} rows of fragment {id}, between its rows {first} and {last}", lost.len());
                let what = match become_null {
                    true => format!("The values of {:?} become null in {which}", column_names(new.schema.fields())),
                    false => format!("These are lost: {which}"),
                };
                let doubt = "Values near them may be damaged too, and still decode";
                self.notes.losses.push(format!("{what}. {}. {doubt}.", why_lost(files, origins)));
                match deleted.as_mut().filter(|_| !become_null) {
                    Some(deleted) => {
                        *deleted |= lost;
                        self.mend.set_deletions(position, deleted.clone().into());
                    }
                    None => self.reindex_columns(snapshot, position, files),
                }
            }
            self.new_files.push(new);
        }
    }

    /// Drops lost files: their columns become null if possible, and otherwise the fragment goes. Returns whether the
    /// fragment stays.
    fn drop_files(
        &mut self,
        snapshot: &Snapshot,
        position: usize,
        gone: &[DataFile],
        origins: &HashMap<String, Origin>,
    ) -> bool {
        let fragment = &snapshot.fragments()[position];
        let first: u64 = snapshot.fragments()[..position].iter().map(|before| u64::from(before.live_rows())).sum();
        let (id, rows) = (fragment.id(), u64::from(fragment.live_rows()));
        let which = format!("rows {first} to {} of a scan, in fragment {id}", (first + rows).saturating_sub(1));
        let why = why_lost(gone, origins);
        if !can_become_null(snapshot, fragment, gone) {
            self.notes.actions.push(format!("Take fragment {id} out of the table."));
            self.notes.losses.push(match fragment.physical_rows() {
                0 => format!("The rows of fragment {id} are lost, and the table does not say how many. {why}."),
                _ => format!("{rows} rows are lost: {which}. {why}."),
            });
            self.mend.remove_fragment(position);
            return false;
        }
        self.notes.actions.push(format!("Take {} out of fragment {id}.", file_names(gone)));
        let lost = snapshot.schema().stored_in(&field_ids(gone));
        if !lost.fields().is_empty() {
            let columns = column_names(lost.fields());
            self.notes.losses.push(format!("The values of {columns:?} become null in {rows} rows: {which}. {why}."));
        }
        if fragment.has_row_ids_in(&field_ids(gone)) {
            self.notes.losses.push(format!("{rows} rows keep their values, and get new row ids: {which}. {why}."));
            self.reindex(position, |_| true);
        } else if fragment.spilled_field_ids().any(|id| field_ids(gone).contains(&id)) {
            self.notes.losses.push(format!("{rows} rows count as created or updated by the repair: {which}. {why}."));
        }
        self.mend.replace_files(position, &Vec::from_iter(gone.iter().map(|file| file.path.clone())), None);
        self.reindex_columns(snapshot, position, gone);
        true
    }

    fn reindex_columns(&mut self, snapshot: &Snapshot, position: usize, changed: &[DataFile]) {
        let ids = field_ids(changed);
        self.reindex(position, |segment| segment.fields_read_in(snapshot.schema()).iter().any(|id| ids.contains(id)));
    }
}

fn field_ids(files: &[DataFile]) -> Vec<i32> {
    files.iter().flat_map(|file| file.field_ids.clone()).collect()
}

fn file_names(files: &[DataFile]) -> String {
    Vec::from_iter(files.iter().map(|file| file.path_in_table())).join(" and ")
}

fn column_names(fields: &[Field]) -> Vec<&str> {
    fields.iter().map(Field::name).collect()
}

/// Whether a fragment's rows can stay without the values in `files`. A column without a file reads as null, except in
/// the legacy format.
fn can_become_null(snapshot: &Snapshot, fragment: &Fragment, files: &[DataFile]) -> bool {
    let others = Vec::from_iter(fragment.files().filter(|each| files.iter().all(|file| file.path != each.path)));
    let (lost, kept) =
        (snapshot.schema().stored_in(&field_ids(files)), snapshot.schema().stored_in(&field_ids(&others)));
    let can_be_null = |field: &Field| {
        field.to_arrow().is_nullable()
            && kept.field(field.name()).is_none()
            && snapshot.file_version() != FileVersion::Legacy
    };
    !kept.fields().is_empty() && lost.fields().iter().all(can_be_null)
}

/// Says where lost rows were, and where they may still be read.
fn why_lost(files: &[DataFile], origins: &HashMap<String, Origin>) -> String {
    let names = file_names(files);
    match files.iter().find_map(|file| origins.get(&file.path)) {
        Some(origin) => format!(
            "They were in {names}, which cannot be rebuilt exactly; version {} may still have them",
            origin.before.version()
        ),
        None if files.iter().any(|file| file.base_id.is_some()) => format!(
            "They were in {names} of another location, which may only have moved or be named from another directory"
        ),
        None => format!("They were in {names}, and no older version has them"),
    }
}

/// Bad rows are found by bisection, with at most this many steps for one file. That finds a few bad rows exactly, and
/// the edges of a large damage to a thousandth of its length.
const MOST_HALVINGS: usize = 2048;
/// A file that needs more slices than this has too few readable rows to be worth salvaging.
const MOST_SLICES: usize = 10_000;

/// The rows of `file`, which is one data file by itself, that do not decode. Returns `None` if no row decodes.
pub(super) async fn unreadable_rows(checker: &Checker, file: &FragmentFiles) -> Result<Option<RoaringBitmap>> {
    let reader = match FragmentReader::open(file.clone()).await {
        Err(error) if error.kind() == ErrorKind::Damaged => return Ok(None),
        reader => reader?,
    };
    let mut unreadable = RoaringBitmap::new();
    let mut waiting = VecDeque::from([0..file.physical_rows; 1]);
    let mut halvings = 0;
    while let Some(rows) = waiting.pop_front() {
        checker.workers.check()?;
        match checker.decode_rows(&reader, file, rows.clone()).await {
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            Err(_) if rows.len() > 1 && halvings < MOST_HALVINGS => {
                let middle = rows.start.midpoint(rows.end);
                waiting.extend([rows.start..middle, middle..rows.end]);
                halvings += 1;
            }
            Err(_) => _ = unreadable.insert_range(rows),
            Ok(()) => {}
        }
    }
    Ok((unreadable.len() < file.physical_rows.into()).then_some(unreadable))
}

/// The rows of a new file in the place of `file`, each at its old offset.
///
/// The `unreadable` rows come from `nulls`, which lacks the file's columns. Without `nulls` they are filled with copies
/// of other rows, and the caller must delete them.
pub(super) fn salvaged_slices(
    file: FragmentFiles,
    unreadable: &RoaringBitmap,
    nulls: Option<FragmentFiles>,
) -> Option<Vec<Slice>> {
    let (rows, file, nulls) = (file.physical_rows, Arc::new(file), nulls.map(Arc::new));
    let readable: Vec<Range<u32>> = DeletionVector::from(unreadable.clone()).live_ranges(rows).collect();
    let longest = readable.iter().max_by_key(|run| run.len())?.clone();
    // Each slice has one run, since the rows between two runs of a slice may be decoded too.
    let slice = |source: &Arc<FragmentFiles>, rows| Slice::new(source.clone(), vec![rows]);
    let mut slices = Vec::new();
    let mut next = 0;
    for run in readable.into_iter().chain([rows..rows; 1]) {
        while next < run.start && slices.len() < MOST_SLICES {
            slices.push(match &nulls {
                Some(nulls) => slice(nulls, next..run.start),
                None => slice(&file, longest.start..longest.end.min(longest.start + (run.start - next))),
            });
            next += slices[slices.len() - 1].row_count() as u32;
        }
        if next < run.start {
            return None;
        }
        next = run.end;
        slices.extend((!run.is_empty()).then(|| slice(&file, run)));
    }
    Some(slices)
}

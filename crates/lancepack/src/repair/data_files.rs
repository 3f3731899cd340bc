//! Plans what becomes of each data file that is missing or damaged.

use std::sync::Arc;

use lancepack_fragment::{
    Error as FileError, ErrorKind, Field, FileVersion, FragmentId, RowMoves, Share, Slice, check_rewrite,
};
use lancepack_plan::RunPlace;
use lancepack_sort::Order;
use lancepack_table::{DataFile, Fragment, Origin, Snapshot};

use super::content::ContentRepair;
use super::new_file::{NewFile, Sort};
use super::records::DamagedFragment;
use crate::verify::Checker;
use crate::{Result, TablePart};

impl ContentRepair {
    pub(super) async fn plan_data_files(&mut self, damaged: &[DamagedFragment]) -> Result<()> {
        let checker = self.checker();
        let mut lost = Vec::new();
        for damaged in
            damaged.iter().filter(|each| each.findings.iter().any(|found| matches!(found.part, TablePart::DataFile(_))))
        {
            lost.push((damaged, checker.damaged_files(&damaged.fragment).await?));
        }
        let paths: Vec<_> = lost.iter().flat_map(|(_, files)| files).map(|file| file.path.clone()).collect();
        let origins = self.latest.table().origins(&paths, &self.history).await?;
        for (DamagedFragment { position, fragment, .. }, files) in lost {
            let (mut rebuilt, mut gone) = (Vec::new(), Vec::new());
            for file in files {
                let new = match origins.get(&file.path) {
                    Some(origin) => self.rebuild_from(origin, *position, &file).await?,
                    None => None,
                };
                match new {
                    Some(new) => rebuilt.push(new),
                    None => gone.push(file),
                }
            }
            if gone.is_empty() || self.drop_files(&checker.snapshot, *position, fragment, &gone) {
                let describe =
                    |new: &NewFile| format!("Rebuild data/{} from the fragments that it replaced.", new.replaces[0]);
                self.notes.actions.extend(rebuilt.iter().map(describe));
                self.new_files.extend(rebuilt);
            }
        }
        Ok(())
    }

    /// How to write `file` again, if the fragments that it was made from are whole.
    async fn rebuild_from(&self, origin: &Origin, position: usize, file: &DataFile) -> Result<Option<NewFile>> {
        let Origin { before, old, new, .. } = origin;
        // A legacy table has its dictionaries in its schema, and they do not fit files of a later version.
        let is_migrated = before.file_version() == FileVersion::Legacy && file.version != FileVersion::Legacy;
        let schema = if is_migrated { before.schema_for(file.version) } else { self.latest.schema().clone() };
        let schema = schema.stored_in(&file.field_ids);
        let rows =
            |fragments: &[Fragment], of: fn(&Fragment) -> u32| fragments.iter().map(of).map(u64::from).sum::<u64>();
        if schema.fields().is_empty()
            || rows(old, Fragment::live_rows) != rows(new, Fragment::physical_rows)
            || before.check_readable().is_err()
            || before.is_balanced().await?
        {
            return Ok(None);
        }
        let checker = Checker { snapshot: before.clone(), ..self.checker() };
        let (mut sources, mut deletions) = (Vec::new(), Vec::new());
        for fragment in old {
            if !checker.clone().check_fragment(fragment.clone()).await?.is_empty() {
                return Ok(None);
            }
            sources.push(Arc::new(before.files_of(fragment)?));
            deletions.push((fragment.id(), fragment.physical_rows(), before.deletions(fragment).await?));
        }
        let moves = RowMoves::new(deletions, new.iter().map(|new| (FragmentId(0), new.physical_rows())).collect());
        let slice = |share: Share| Slice::new(sources[share.source].clone(), share.rows);
        let mut shares: Vec<Vec<_>> = moves.shares().map(|shares| shares.into_iter().map(slice).collect()).collect();
        let own = new
            .iter()
            .position(|new| new.files().any(|each| each.path == file.path))
            .expect("that is how it was found");
        let mut witness = None;
        for (other, fragment) in new.iter().enumerate().filter(|(other, _)| *other != own) {
            let checker = Checker { snapshot: self.latest.clone(), ..self.checker() };
            if witness.is_none() && checker.damaged_files(fragment).await?.is_empty() {
                witness = Some((other, self.latest.files_of(fragment)?));
            }
        }

        let place = RunPlace::in_path(&file.path);
        let new_path = || self.latest.new_data_path();
        let path = place.as_ref().map_or_else(new_path, |place| place.data_path(&new_path(), 0));
        let replaces = vec![file.path.clone()];
        let mut rebuilt =
            NewFile { position, replaces, path, schema, version: file.version, slices: Vec::new(), sort: None };
        if let Some(place) = place.filter(|place| !old.iter().all(|fragment| is_in_run(fragment, place))) {
            let Some(order) = Order::from_code(&place.order, before.schema()) else { return Ok(None) };
            let outputs = new.iter().map(|new| (new_path(), new.physical_rows())).collect();
            rebuilt.slices = shares.concat();
            rebuilt.sort = Some(Sort { order, outputs, wanted: own, witness });
            return Ok(Some(rebuilt));
        }
        // Anyone can commit a rewrite, and it need not keep the order of rows. Another of its files shows whether it did.
        if let Some((other, files)) = witness {
            match check_rewrite(rebuilt.schema.fields(), &shares[other], files, &self.engine.workers).await {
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

    /// Gives files up, and with them as little as possible. Returns whether the fragment stays.
    fn drop_files(&mut self, snapshot: &Snapshot, position: usize, fragment: &Fragment, gone: &[DataFile]) -> bool {
        let paths: Vec<_> = gone.iter().map(|file| file.path.clone()).collect();
        let names = Vec::from_iter(paths.iter().map(|path| format!("data/{path}"))).join(" and ");
        let lost_ids: Vec<_> = gone.iter().flat_map(|file| file.field_ids.clone()).collect();
        let kept_ids: Vec<_> =
            fragment.files().filter(|file| !paths.contains(&file.path)).flat_map(|file| file.field_ids).collect();
        let (lost, kept) = (snapshot.schema().stored_in(&lost_ids), snapshot.schema().stored_in(&kept_ids));
        // A column without a file reads as null, except in the legacy format.
        let can_be_null = |field: &Field| {
            field.to_arrow().is_nullable()
                && kept.field(field.name()).is_none()
                && snapshot.file_version() != FileVersion::Legacy
        };
        let first: u64 = snapshot.fragments()[..position].iter().map(|before| u64::from(before.live_rows())).sum();
        let (id, rows) = (fragment.id(), u64::from(fragment.live_rows()));
        let which = format!("rows {first} to {} of a scan, in fragment {id}", (first + rows).saturating_sub(1));
        let why = format!("They were in {names}, and no older version has them");
        if kept.fields().is_empty() || !lost.fields().iter().all(can_be_null) {
            self.notes.actions.push(format!("Take fragment {id} out of the table."));
            self.notes.losses.push(match fragment.physical_rows() {
                0 => format!("The rows of fragment {id} are lost, and the table does not say how many. {why}."),
                _ => format!("{rows} rows are lost: {which}. {why}."),
            });
            self.mend.remove_fragment(position);
            return false;
        }
        self.notes.actions.push(format!("Take {names} out of fragment {id}."));
        if !lost.fields().is_empty() {
            let columns = Vec::from_iter(lost.fields().iter().map(Field::name));
            self.notes.losses.push(format!("The values of {columns:?} become null in {rows} rows: {which}. {why}."));
        }
        self.mend.replace_files(position, &paths, None);
        self.reindex(position, |segment| {
            segment.fields_read_in(snapshot.schema()).iter().any(|id| lost_ids.contains(id))
        });
        true
    }
}

/// Rows that were in a run already were not sorted again.
fn is_in_run(fragment: &Fragment, place: &RunPlace) -> bool {
    fragment
        .files()
        .filter_map(|file| RunPlace::in_path(&file.path))
        .any(|its| its.order == place.order && its.run == place.run)
}

//! Chooses which of a fragment's data files to fold into one, where adding columns has left it with too many.

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_fragment::Field;
use lancepack_rows::FragmentId;
use lancepack_table::DataFile;

use super::assess::{Assessment, Planner, SourceBudget};
use crate::Fold;
use crate::task_file::fingerprint;

impl Planner<'_> {
    /// The folds of the fragments that are not `rewritten` anyway.
    pub(super) fn choose_folds(
        &self,
        assessments: &[Assessment],
        rewritten: &HashSet<FragmentId>,
        budget: &mut SourceBudget,
    ) -> Vec<Fold> {
        let Some(most_files) = self.options.max_data_files_per_fragment else { return Vec::new() };
        let excluded: HashSet<_> = self.options.excluded_fragment_ids.iter().collect();
        let leaves = self.table.schema().all_fields().filter(|field| field.descendants().count() == 1);
        let live_fields: HashSet<i32> = leaves.map(Field::id).collect();
        let mut folds = Vec::new();
        for member in assessments.iter().filter(|member| member.fragment.versions().count() as u64 > most_files) {
            let fragment = member.fragment.id();
            // A file of nothing but row ids and lineage costs a scan nothing, and a rewrite would only write it again.
            let spilled = Vec::from_iter(member.fragment.spilled_field_ids());
            let has_columns = |file: &DataFile| file.field_ids.iter().any(|id| live_fields.contains(id));
            let counts = |file: &DataFile| has_columns(file) || !file.field_ids.iter().any(|id| spilled.contains(id));
            let files = Vec::from_iter(member.fragment.files().filter(counts));
            if files.len() as u64 <= most_files {
                continue;
            }
            let files = files_to_fold(files, most_files as usize, &live_fields);
            let source_bytes = files.iter().filter_map(|file| file.size_bytes).fold(0, u64::saturating_add);
            if !files.is_empty()
                && !rewritten.contains(&fragment)
                && !excluded.contains(&fragment)
                && budget.spend(member, source_bytes)
            {
                folds.push(Fold {
                    table: self.table.uri().to_owned(),
                    version: self.table.version(),
                    fingerprint: fingerprint(self.table),
                    verify: self.options.verify,
                    fragment,
                    files: files.into_iter().map(|file| file.path).collect(),
                    source_bytes,
                });
            }
        }
        folds
    }
}

/// Chooses enough files that `most_files` remain after the fold, and the smallest, so that the least is written.
fn files_to_fold(mut files: Vec<DataFile>, most_files: usize, live_fields: &HashSet<i32>) -> Vec<DataFile> {
    let is_live = |file: &DataFile| file.field_ids.iter().any(|id| live_fields.contains(id));
    let live_count = files.iter().filter(|file| is_live(file)).count();
    if live_count == 0 {
        return Vec::new();
    }
    // Lance reads the legacy files of a fragment batch by batch side by side, and a new file has other batches.
    if files.iter().any(|file| file.version == FileVersion::Legacy) {
        return files;
    }
    // The sizes are unknown only in old tables, whose first file is the one that the fragment began with.
    files.reverse();
    files.sort_by_key(|file| (is_live(file), file.size_bytes.unwrap_or(u64::MAX)));
    files.truncate(files.len() - (most_files - 1).min(live_count - 1));
    files
}

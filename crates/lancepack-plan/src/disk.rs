//! Estimates how many bytes work writes, and how many a cleanup can free once the replaced versions have expired.

use lancepack_table::{IndexSegment, Metadata};
use roaring::RoaringBitmap;

use crate::{Plan, SegmentTask, Task};

/// About what an index file takes even without entries.
const EMPTY_FILE_BYTES: u64 = 1 << 10;

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

fn size_bytes(segment: &IndexSegment) -> u64 {
    total(segment.files().map(|(_, size)| size))
}

impl Plan {
    /// This plan of `table`, with [`bytes_to_write`](Self::bytes_to_write) and [`bytes_to_free`](Self::bytes_to_free)
    /// worked out from its tasks and its folds.
    #[must_use]
    pub fn weighed(self, table: &Metadata) -> Self {
        let replaced_bytes = total(self.folds.iter().map(|fold| fold.source_bytes).chain([self.remapped_bytes(table)]));
        Self {
            bytes_to_write: total(self.tasks.iter().map(|task| task.live_bytes).chain([replaced_bytes])),
            bytes_to_free: total(self.tasks.iter().map(|task| task.source_bytes).chain([replaced_bytes])),
            manifest_bytes: self.grown_manifest_bytes(table),
            ..self
        }
    }

    fn grown_manifest_bytes(&self, table: &Metadata) -> Option<u64> {
        let growth = |task: &Task| {
            table.lineage_growth_bytes(
                &Vec::from_iter(task.fragments.iter().filter_map(|&id| table.fragment(id))),
                task.sorts,
            )
        };
        let growth =
            total(self.tasks.iter().filter(|_| table.has_stable_row_ids() && !table.may_spill_lineage()).map(growth));
        let size = table.manifest_size();
        (growth > Metadata::INLINE_LINEAGE_BYTES).then_some(growth + size.fragment_bytes + size.other_bytes)
    }

    /// The first of the tasks, or else of the folds, that write about `most_bytes` together. At least one stays.
    #[must_use]
    pub fn shortened(mut self, table: &Metadata, most_bytes: u64) -> Self {
        let mut left = Some(most_bytes.saturating_sub(self.remapped_bytes(table)));
        let mut is_first = true;
        let mut fits = |bytes: u64| {
            left = left.and_then(|left| left.checked_sub(bytes));
            std::mem::take(&mut is_first) || left.is_some()
        };
        self.tasks.retain(|task| fits(task.live_bytes));
        self.folds.retain(|fold| fits(fold.source_bytes));
        self.weighed(table)
    }

    /// The size of the index segments that the commit writes again. Those of stable row ids mostly stay as they are.
    fn remapped_bytes(&self, table: &Metadata) -> u64 {
        let remapping = self.tasks.iter().filter(|task| task.sorts || task.options.defer_index_remap != Some(true));
        let rewritten: RoaringBitmap = remapping.flat_map(|task| &task.fragments).map(|id| id.0).collect();
        let segments = table.segments().iter().filter(|segment| !segment.is_system() && !table.has_stable_row_ids());
        total(segments.filter(|segment| !segment.coverage().is_disjoint(&rewritten)).map(size_bytes))
    }
}

impl SegmentTask {
    /// About the size of the new segment, judged by the size of its template for each row. `table` is the version that
    /// was planned on.
    pub fn bytes_to_write(&self, table: &Metadata) -> u64 {
        let Some(template) = table.segment(self.template) else { return 0 };
        let empty_bytes = size_bytes(template).min(EMPTY_FILE_BYTES * template.files().count() as u64);
        let row_bytes = (size_bytes(template) - empty_bytes) as f64 / table.live_rows_under(template).max(1) as f64;
        // A small template is mostly centroids, or a vocabulary, and those do not grow with the rows.
        let most_bytes = size_bytes(template).saturating_add(self.source_bytes);
        most_bytes.min(empty_bytes.saturating_add((row_bytes * self.rows as f64) as u64))
    }

    /// The size of the segments that the new one replaces.
    pub fn bytes_to_free(&self, table: &Metadata) -> u64 {
        total(self.replaces.iter().filter_map(|&uuid| table.segment(uuid)).map(size_bytes))
    }
}

//! Whether a table lets row ids and lineage leave its manifest, and what they weigh there if they stay.

use std::collections::HashMap;

use super::encoding::decode_versions;
use crate::manifest::Sequence;
use crate::{Error, Fragment, Metadata, Result};

/// About what a run of rows from one version takes in a manifest.
const RUN_BYTES: f64 = 16.0;

impl Metadata {
    /// The key of the config that lets row ids and lineage spill. Older releases of Lance cannot open such a table.
    pub const SPILL_KEY: &str = "lance.row_lineage.spill";
    /// By default, a fragment's row ids or versions spill if they encode to more than this.
    pub const INLINE_LINEAGE_BYTES: u64 = 200 << 10;

    /// Whether the table's config lets row ids and lineage spill to data files.
    pub fn may_spill_lineage(&self) -> bool {
        self.has_stable_row_ids()
            && self.config().get(Self::SPILL_KEY).is_some_and(|on| on.eq_ignore_ascii_case("true"))
    }

    /// The most that a fragment's row ids or versions may take in the manifest, if there is a limit.
    pub fn inline_lineage_limit(&self) -> Result<Option<u64>> {
        const KEY: &str = "lance.row_lineage.inline_max_bytes";
        let parse = |text: &String| {
            text.trim().parse().map_err(|_| Error::BadConfig {
                key: KEY,
                value: text.clone(),
                expected: "a number of bytes",
            })
        };
        let limit = || self.config().get(KEY).map_or(Ok(Self::INLINE_LINEAGE_BYTES), parse);
        self.may_spill_lineage().then(limit).transpose()
    }

    /// About how many bytes a manifest gains if the rows of `fragments` are rewritten, or sorted, and nothing spills.
    pub fn lineage_growth_bytes(&self, fragments: &[&Fragment], sorts: bool) -> u64 {
        let growth = |sequence: Sequence| {
            let scattered = || fragments.iter().copied().filter(|each| sorts || each.spills(sequence));
            let rows: f64 = scattered().map(|each| f64::from(each.live_rows())).sum();
            let row_bytes = match (sequence, self.record.next_row_id) {
                (Sequence::RowIds, ..=0x1_0000) => 2.0,
                (Sequence::RowIds, ..=0x1_0000_0000) => 4.0,
                (Sequence::RowIds, _) => 8.0,
                _ => RUN_BYTES * chance_of_another_version(scattered(), sequence),
            };
            let old_bytes: usize = scattered().filter_map(|each| each.inline(sequence)).map(|bytes| bytes.len()).sum();
            ((rows * row_bytes) as u64).saturating_sub(old_bytes as u64)
        };
        if self.has_stable_row_ids() { Sequence::ALL.into_iter().map(growth).sum() } else { 0 }
    }
}

/// How likely it is that two rows of `fragments` differ in their version. A spilled sequence has many versions.
fn chance_of_another_version<'a>(fragments: impl Iterator<Item = &'a Fragment>, sequence: Sequence) -> f64 {
    let (mut rows_of_version, mut all_rows) = (HashMap::<u64, f64>::new(), 0.0);
    for fragment in fragments {
        let rows = fragment.physical_rows();
        let unrecorded = || (!fragment.spills(sequence)).then(|| vec![(rows.into(), 1)]);
        let runs = fragment.inline(sequence).map_or_else(unrecorded, |bytes| decode_versions(bytes, rows));
        runs.into_iter()
            .flatten()
            .for_each(|(rows, version)| *rows_of_version.entry(version).or_default() += rows as f64);
        all_rows += f64::from(rows);
    }
    1.0 - rows_of_version.values().map(|rows| (rows / all_rows).powi(2)).sum::<f64>()
}

//! The groups of options that commands share, and the library's options that they stand for.

use std::time::Duration;

use clap::Args;
use lancepack::{
    CleanupOptions, FileVersion, FragmentId, IndexOptions, Keys, OptimizeOptions, PlanOptions, RowAddress, RowId,
    Storage,
};

use crate::parse::{self, List};

#[derive(Args)]
pub(crate) struct Optimize {
    /// The table's path or URI
    pub table: String,
    /// Show the plan, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    index: IndexArgs,
    #[command(flatten)]
    retention: Retention,
    #[command(flatten)]
    plan: PlanArgs,
}

impl Optimize {
    pub(crate) fn options(&self) -> OptimizeOptions {
        let mut options = OptimizeOptions::default();
        options.plan = self.plan.options();
        options.index = Some(self.index.options());
        options.cleanup = Some(self.retention.options().unwrap_or_default());
        options
    }
}

#[derive(Args)]
pub(crate) struct IndexArgs {
    /// Add rows only to this index; may be repeated [default: every index]
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<String>,
    /// Train the centroids and the quantizer of vector indices afresh
    #[arg(long)]
    retrain: bool,
    /// Put at most this many rows into an index segment, unless one fragment has more
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_rows_per_segment: Option<u64>,
}

impl IndexArgs {
    pub(crate) fn options(&self) -> IndexOptions {
        let mut options = IndexOptions::default();
        options.names = self.names.clone();
        options.retrain = self.retrain;
        options.max_rows_per_segment = self.max_rows_per_segment;
        options
    }
}

#[derive(Args)]
pub(crate) struct Rewrite {
    /// The table's path or URI
    pub table: String,
    /// Show the plan, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub plan: PlanArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Plan options (the table's lance.compaction.* config sets their defaults)")]
pub(crate) struct PlanArgs {
    /// The rows at which a fragment is full [default: 1048576]
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    target_rows_per_fragment: Option<u64>,
    /// The size at which a fragment is full [default: 90GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_bytes_per_file: Option<u64>,
    /// Rewrite a fragment above this share of deleted rows or dropped columns [default: 0.1]
    #[arg(long, value_name = "SHARE", value_parser = parse::share)]
    materialize_deletions_threshold: Option<f64>,
    /// Read at most this many fragments
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_source_fragments: Option<u64>,
    /// Read at most this many rows
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_source_rows: Option<u64>,
    /// Read at most this much data
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_source_bytes: Option<u64>,
    /// Leave these fragments as they are
    #[arg(long, value_name = "3,1", value_parser = parse::list::<u32>)]
    excluded_fragment_ids: Vec<List<u32>>,
    /// Rewrite full fragments too
    #[arg(long)]
    force_rewrite: bool,
    /// Migrate the whole table to this file version: 2.0, 2.1, 2.2 or stable
    #[arg(long, value_name = "VERSION")]
    data_storage_version: Option<FileVersion>,
    /// Sort rows by these keys, with nulls last [default: the table's config lancepack.sort_by]
    #[arg(long, value_name = "\"A, B DESC\"", conflicts_with_all = ["cluster_by", "preserve_order"])]
    sort_by: Option<String>,
    /// Order rows along a curve that serves each of these keys [default: the table's config lancepack.cluster_by]
    #[arg(long, value_name = "A,B", conflicts_with = "preserve_order")]
    cluster_by: Option<String>,
    /// Sort at most this much data in one task [default: 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_sort_bytes: Option<u64>,
    /// Keep scan order, by giving every later fragment a new id
    #[arg(long)]
    preserve_order: bool,
    /// Compact under indices that cannot be remapped, which then no longer cover those rows
    #[arg(long)]
    drop_index_coverage: bool,
    /// Record the moves in the fragment reuse index, and leave index files alone where that is safe
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    defer_index_remap: Option<bool>,
    /// Compare each new fragment with the old ones before it is committed
    #[arg(long)]
    verify: bool,
    /// The part of a balanced table to compact: default, sibling or all
    #[arg(long, value_name = "PART")]
    storage: Option<Storage>,
}

impl PlanArgs {
    pub(crate) fn options(&self) -> PlanOptions {
        let mut options = PlanOptions::default();
        options.target_rows_per_fragment = self.target_rows_per_fragment;
        options.max_bytes_per_file = self.max_bytes_per_file;
        options.materialize_deletions_threshold = self.materialize_deletions_threshold;
        // Asking for a threshold overrides a config that turns deletions off.
        options.materialize_deletions = self.materialize_deletions_threshold.map(|_| true);
        options.max_source_fragments = self.max_source_fragments;
        options.max_source_rows = self.max_source_rows;
        options.max_source_bytes = self.max_source_bytes;
        options.excluded_fragment_ids =
            self.excluded_fragment_ids.iter().flat_map(|ids| &ids.0).copied().map(FragmentId).collect();
        options.force_rewrite = self.force_rewrite;
        options.data_storage_version = self.data_storage_version;
        options.sort_by = self.sort_by.clone();
        options.cluster_by = self.cluster_by.clone();
        options.max_sort_bytes = self.max_sort_bytes;
        options.preserve_order = self.preserve_order;
        options.drop_index_coverage = self.drop_index_coverage;
        options.defer_index_remap = self.defer_index_remap;
        options.verify = self.verify;
        options.storage = self.storage.unwrap_or_default();
        options
    }
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct KeyArgs {
    /// Positions in a scan
    #[arg(long, value_name = "3,1,3", value_parser = parse::list::<u64>)]
    offsets: Option<List<u64>>,
    /// Row ids
    #[arg(long, value_name = "3,1,3", value_parser = parse::list::<u64>)]
    row_ids: Option<List<u64>>,
    /// Row addresses
    #[arg(long, value_name = "3,1,3", value_parser = parse::list::<u64>)]
    addresses: Option<List<u64>>,
}

impl KeyArgs {
    pub(crate) fn keys(self) -> Keys {
        match (self.row_ids, self.addresses) {
            (Some(List(ids)), _) => Keys::RowIds(ids.into_iter().map(RowId).collect()),
            (_, Some(List(addresses))) => Keys::Addresses(addresses.into_iter().map(RowAddress).collect()),
            _ => Keys::Offsets(self.offsets.unwrap_or_default().0),
        }
    }
}

#[derive(Args)]
pub(crate) struct Retention {
    /// Remove only versions older than this [default for cleanup and optimize: 7d, unless --retain-versions is given]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    older_than: Option<Duration>,
    /// Keep this many of the latest versions
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    retain_versions: Option<u64>,
}

impl Retention {
    /// `None` if neither limit was given.
    pub(crate) fn options(&self) -> Option<CleanupOptions> {
        let mut options = CleanupOptions::default();
        options.older_than = self.older_than;
        options.retain_versions = self.retain_versions;
        (self.older_than.is_some() || self.retain_versions.is_some()).then_some(options)
    }
}

//! The groups of options that commands share, and the library's options that they stand for.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use lancepack::{
    CleanupOptions, CreateIndexOptions, FileVersion, IndexOptions, MaintainOptions, OptimizeOptions, PlanOptions,
    Selection,
};
use lancepack_plan::{BudgetMode, CompactionMode, KeepOne, Scope, Storage};
use lancepack_rows::{FragmentId, RowAddress, RowId};
use lancepack_table::{Keys, Version};

use crate::parse::{self, List};

#[derive(Args)]
pub(crate) struct Tables {
    /// A table, a LanceDB directory or a bucket prefix; with --namespace, a name there [default: all its tables]
    #[arg(value_name = "TABLE|DATABASE", value_parser = parse::name)]
    pub location: Option<String>,
    #[command(flatten)]
    patterns: Patterns,
}

#[derive(Args)]
pub(crate) struct Patterns {
    /// Act only on the tables whose name or namespace matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Leave out the tables whose name, namespace or path matches, in any case; may be repeated or hold commas
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

impl Tables {
    /// The location, which is empty for a whole namespace.
    pub(crate) fn location(&self) -> &str {
        self.location.as_deref().unwrap_or_default()
    }

    pub(crate) fn selection(&self, branch: Option<&str>) -> Selection {
        self.patterns.selection(branch)
    }
}

impl Patterns {
    pub(crate) fn selection(&self, branch: Option<&str>) -> Selection {
        let mut selection = Selection::default();
        selection.include = self.include.clone();
        selection.exclude = self.exclude.clone();
        selection.branch = branch.map(str::to_owned);
        selection
    }
}

#[derive(Args)]
pub(crate) struct Optimize {
    #[command(flatten)]
    pub tables: Tables,
    /// Show the plan, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    index: IndexArgs,
    #[command(flatten)]
    retention: Retention,
    #[command(flatten)]
    removal: Removal,
    #[command(flatten)]
    plan: PlanArgs,
}

impl Optimize {
    pub(crate) fn options(&self) -> OptimizeOptions {
        let mut options = OptimizeOptions::default();
        options.plan = self.plan.options();
        options.index = Some(self.index.options());
        options.cleanup = Some(self.removal.options(&self.retention));
        options
    }

    /// The options for optimizing each table of a database.
    pub(crate) fn for_database(&self, branch: Option<&str>) -> MaintainOptions {
        let mut options = MaintainOptions::default();
        options.selection = self.tables.selection(branch);
        (options.optimize, options.cleans_all, options.dry_run) = (self.options(), true, self.dry_run);
        options
    }
}

#[derive(Args)]
pub(crate) struct Maintain {
    #[command(flatten)]
    pub tables: Tables,
    /// Repeat after this long, until stopped [default: one pass]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    pub every: Option<Duration>,
    /// Leave new rows unindexed
    #[arg(long)]
    pub no_index: bool,
    /// Show what would be done, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Keep Prometheus metrics of each table in this file
    #[arg(long, value_name = "FILE", value_parser = parse::path(), conflicts_with = "dry_run")]
    pub metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub retention: Retention,
    #[command(flatten)]
    pub clones: Clones,
    #[command(flatten)]
    pub plan: PlanArgs,
}

impl Maintain {
    pub(crate) fn options(&self, branch: Option<&str>) -> MaintainOptions {
        let mut cleanup = self.retention.options();
        cleanup.assume_no_clones = self.clones.assume_no_clones;
        let mut options = MaintainOptions::default();
        options.selection = self.tables.selection(branch);
        options.optimize.plan = self.plan.options();
        options.optimize.index = (!self.no_index).then(IndexOptions::default);
        options.optimize.cleanup = Some(cleanup);
        options.measures_disk = self.metrics_file.is_some();
        options.dry_run = self.dry_run;
        options
    }
}

#[derive(Args)]
pub(crate) struct Cleanup {
    /// The table's path or URI, or its name in the namespace
    pub table: String,
    #[command(flatten)]
    retention: Retention,
    /// Remove only these versions
    #[arg(long, value_name = "3,1", value_parser = parse::list::<u64>)]
    versions: Option<List<u64>>,
    /// Fail if a tag names an expired version, instead of keeping that version
    #[arg(long)]
    error_if_tagged_old_versions: bool,
    #[command(flatten)]
    removal: Removal,
    /// Only report what would go
    #[arg(long)]
    dry_run: bool,
}

impl Cleanup {
    pub(crate) fn options(&self) -> CleanupOptions {
        let mut options = self.removal.options(&self.retention);
        options.versions = self.versions.as_ref().map(|List(numbers)| numbers.iter().copied().map(Version).collect());
        options.error_if_tagged_old_versions = self.error_if_tagged_old_versions;
        options.dry_run = self.dry_run;
        options
    }
}

#[derive(Args)]
pub(crate) struct IndexArgs {
    /// Add rows only to this index; may be repeated [default: every index]
    #[arg(long = "name", value_name = "NAME")]
    names: Option<Vec<String>>,
    /// Train the centroids and the quantizer of vector indices afresh
    #[arg(long)]
    retrain: bool,
    /// Put at most this many rows into an index segment, unless one fragment has more
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_rows_per_segment: Option<u64>,
    /// Merge the new rows with this many of the newest segments, and not in tiers
    #[arg(long, value_name = "N", value_parser = parse::count)]
    num_indices_to_merge: Option<u64>,
    /// Only merge the newest segments of each vector index, up to this many rows
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_rows_to_consolidate: Option<u64>,
}

impl IndexArgs {
    pub(crate) fn options(&self) -> IndexOptions {
        let mut options = IndexOptions::default();
        options.names = self.names.clone();
        options.retrain = self.retrain;
        options.max_rows_per_segment = self.max_rows_per_segment;
        options.num_indices_to_merge = self.num_indices_to_merge;
        options.max_rows_to_consolidate = self.max_rows_to_consolidate;
        options
    }
}

#[derive(Args)]
pub(crate) struct CreateIndex {
    /// The table's path or URI, or its name in the namespace
    pub table: String,
    /// The column, or a field of a struct such as meta.user
    pub column: String,
    /// The type of index, in any letter case
    #[arg(value_name = "TYPE")]
    pub kind: String,
    /// The index's name [default: the column's name and _idx]
    #[arg(long)]
    name: Option<String>,
    /// Take the place of the index of that name on this column, in the same commit
    #[arg(long)]
    replace: bool,
    /// Set one of pylance's parameters for the type, such as metric=cosine; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| parse::setting(text).ok_or("it has no ="))]
    param: Vec<(String, String)>,
    /// Put at most this many rows into an index segment, unless one fragment has more
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_rows_per_segment: Option<u64>,
}

impl CreateIndex {
    pub(crate) fn options(&self) -> CreateIndexOptions {
        let mut options = CreateIndexOptions::default();
        options.name = self.name.clone();
        options.replace = self.replace;
        options.params = self.param.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        options.max_rows_per_segment = self.max_rows_per_segment;
        options
    }
}

#[derive(Args)]
pub(crate) struct Rewrite {
    /// The table's path or URI, or its name in the namespace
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
    /// The size from which a fragment no longer merges for being small [default: the size at which it is full]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    min_bytes_per_file: Option<u64>,
    /// Fold the smallest data files of a fragment that has more than this many; no row moves
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_data_files_per_fragment: Option<u64>,
    /// The work to plan: all, rewrite_fragments or repack_columns [default: all]
    #[arg(long)]
    scope: Option<Scope>,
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
    /// With soft, the first task may pass those three limits [default: hard]
    #[arg(long, value_name = "MODE")]
    source_budget_mode: Option<BudgetMode>,
    /// Leave these fragments as they are
    #[arg(long, value_name = "3,1", value_parser = parse::list::<u32>)]
    excluded_fragment_ids: Vec<List<u32>>,
    /// Rewrite full fragments too
    #[arg(long)]
    force_rewrite: bool,
    /// With reencode, copy no page of the fragments that are rewritten [default: try_binary_copy]
    #[arg(long, value_name = "MODE")]
    compaction_mode: Option<CompactionMode>,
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
        options.source_budget_mode = self.source_budget_mode;
        options.min_bytes_per_file = self.min_bytes_per_file;
        options.max_data_files_per_fragment = self.max_data_files_per_fragment;
        options.scope = self.scope;
        options.compaction_mode = self.compaction_mode;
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
    /// Remove only versions that were replaced longer ago than this [default, with no other limit: the table's lance.auto_cleanup.* config, or 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    older_than: Option<Duration>,
    /// Keep this many of the latest versions
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    retain_versions: Option<u64>,
    /// Keep one version for each INTERVAL among those older than AGE, which is 2d or more; may be repeated
    #[arg(long, value_name = "INTERVAL[:AGE]", value_parser = parse::keep_one)]
    keep_one: Vec<KeepOne>,
}

impl Retention {
    fn options(&self) -> CleanupOptions {
        let mut options = CleanupOptions::default();
        options.older_than = self.older_than;
        options.retain_versions = self.retain_versions;
        options.keep_one = self.keep_one.clone();
        options
    }
}

#[derive(Args)]
pub(crate) struct Clones {
    /// Do not look for shallow clones beside the table, as where that may not be listed; a clone then loses its files
    #[arg(long)]
    pub assume_no_clones: bool,
}

#[derive(Args)]
struct Removal {
    #[command(flatten)]
    clones: Clones,
    /// Also remove recent files that no version names; this damages any write in flight, so stop all writers first
    #[arg(long)]
    delete_unverified: bool,
    /// Remove at most this many files in a second
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    delete_rate_limit: Option<u64>,
    /// Remove at most this many files at once
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    delete_concurrency: Option<u64>,
}

impl Removal {
    fn options(&self, retention: &Retention) -> CleanupOptions {
        let mut options = retention.options();
        options.delete_unverified = self.delete_unverified;
        options.assume_no_clones = self.clones.assume_no_clones;
        options.delete_rate_limit = self.delete_rate_limit.and_then(NonZeroU64::new);
        options.delete_concurrency = self.delete_concurrency.and_then(NonZeroU64::new);
        options
    }
}

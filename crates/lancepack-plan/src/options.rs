//! What to compact, and how.

use std::collections::BTreeMap;
use std::str::FromStr;

use bytesize::ByteSize;
use lancepack_core::FileVersion;
use lancepack_fragment::Schema;
use lancepack_rows::FragmentId;
use lancepack_sort::Order;
use lancepack_table::Metadata;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const DEFAULT_TARGET_ROWS: u64 = 1 << 20;
/// Object stores limit a file to about 100 GiB.
pub(crate) const DEFAULT_MAX_BYTES: u64 = 90 << 30;
pub(crate) const DEFAULT_MAX_SORT_BYTES: u64 = 100 << 30;
const DEFAULT_THRESHOLD: f64 = 0.1;

/// The options of a plan. An option that is `None` comes from the table's `lance.compaction.*` config, or has its
/// default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The rows at which a fragment is full. The default is 1,048,576.
    pub target_rows_per_fragment: Option<u64>,
    /// The bytes at which a fragment is full. The default is 90 GiB.
    pub max_bytes_per_file: Option<u64>,
    /// Whether deleted rows alone are a reason to rewrite a fragment. The default is yes.
    pub materialize_deletions: Option<bool>,
    /// The share of deleted rows, or of dropped columns' bytes, above which a fragment is rewritten. The default is
    /// 0.1.
    pub materialize_deletions_threshold: Option<f64>,
    /// The most fragments that one run reads.
    pub max_source_fragments: Option<u64>,
    /// The most live rows that one run reads.
    pub max_source_rows: Option<u64>,
    /// The most bytes that one run reads.
    pub max_source_bytes: Option<u64>,
    /// Fragments to leave as they are.
    pub excluded_fragment_ids: Vec<FragmentId>,
    /// Rewrites every fragment, full ones too.
    pub force_rewrite: bool,
    /// Migrates the whole table to this file version.
    pub data_storage_version: Option<FileVersion>,
    /// Keeps scan order, by giving every later fragment a new id.
    pub preserve_order: bool,
    /// Compacts fragments under indices that cannot be remapped, which then no longer cover those rows.
    pub drop_index_coverage: bool,
    /// Records the moves in Lance's fragment reuse index instead of rewriting index files. The default is no.
    pub defer_index_remap: Option<bool>,
    /// Compares each new fragment with the old ones before it is committed.
    pub verify: bool,
    /// Which part of a balanced table to compact.
    pub storage: Storage,
    /// Sorts rows by these keys, such as `tenant, time DESC`. The default is the table's config `lancepack.sort_by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort_by: Option<String>,
    /// Orders rows along a Hilbert curve over these keys. The default is the table's config `lancepack.cluster_by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_by: Option<String>,
    /// The most data that one task sorts, which bounds its spill files. The default is the table's config
    /// `lancepack.max_sort_bytes`, or 100 GiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_sort_bytes: Option<u64>,
    /// The size from which a fragment no longer merges for being small. The default is `max_bytes_per_file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_bytes_per_file: Option<u64>,
    /// Whether the first task may read more than the `max_source_*` limits allow. The default is no.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_budget_mode: Option<BudgetMode>,
    /// Folds the smallest data files of a fragment that has more than this many. The default is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_data_files_per_fragment: Option<u64>,
    /// Plans only rewrites, or only folds. The default is both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// Whether pages may be copied. The default is yes, where they were written under their column's present settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction_mode: Option<CompactionMode>,
}

impl PlanOptions {
    /// The share of dead rows or bytes that is worth a rewrite.
    pub fn threshold(&self) -> f64 {
        self.materialize_deletions_threshold.unwrap_or(DEFAULT_THRESHOLD)
    }

    /// Whether every value of a rewritten fragment is to be encoded afresh.
    pub fn reencodes(&self) -> bool {
        self.compaction_mode == Some(CompactionMode::Reencode)
    }

    /// The file version that a table's config asks routine compactions to write, if it names one.
    ///
    /// As in Lance, the setting applies only to fragments that are rewritten anyway, and starts no migration.
    pub fn configured_file_version(table: &Metadata) -> Result<Option<FileVersion>> {
        const OPTION: &str = "lance.compaction.data_storage_version";
        let Some(text) = table.config().get(OPTION) else { return Ok(None) };
        let is_legacy = |version| version == FileVersion::Legacy;
        let expected = match text.parse() {
            Ok(version) if is_legacy(version) == is_legacy(table.file_version()) => return Ok(Some(version)),
            Ok(_) if is_legacy(table.file_version()) => "legacy, until the whole table has been migrated",
            _ => "2.0, 2.1, 2.2 or stable",
        };
        Err(Error::BadOption { option: OPTION.into(), value: text.clone(), expected })
    }

    /// Fails if an option, or the table's config in its place, has a value that a plan would refuse.
    pub fn check(&self, table: &Metadata) -> Result<()> {
        self.resolve(table.config())?.with_configured_order(table.config()).order(table.schema()).map(drop)
    }

    /// The keys of the order that the options name, as they were typed.
    pub fn order_keys(&self) -> Option<&str> {
        self.sort_by.as_deref().or(self.cluster_by.as_deref())
    }

    /// Takes the order from a table's config, unless the options name one or ask to keep the order that the rows have.
    pub(crate) fn with_configured_order(mut self, config: &BTreeMap<String, String>) -> Self {
        if self.order_keys().is_none() && !self.preserve_order {
            let keys = |name: &str| config.get(name).filter(|keys| !keys.trim().is_empty()).cloned();
            self.sort_by = keys("lancepack.sort_by");
            self.cluster_by = keys("lancepack.cluster_by");
        }
        self
    }

    pub(crate) fn order(&self, schema: &Schema) -> Result<Option<Order>> {
        let (option, order) = match (&self.sort_by, &self.cluster_by) {
            (None, None) => return Ok(None),
            (Some(keys), None) => ("sort_by", Order::sort_by(keys, schema)),
            (None, Some(keys)) => ("cluster_by", Order::cluster_by(keys, schema)),
            (Some(_), Some(_)) => return Err(Error::ConflictingOptions { first: "sort_by", second: "cluster_by" }),
        };
        if self.preserve_order {
            return Err(Error::ConflictingOptions { first: option, second: "preserve_order" });
        }
        order.map(Some).map_err(|source| Error::BadKey { option, source })
    }

    /// Fills the gaps from a table's config, and checks every value.
    pub fn resolve(&self, config: &BTreeMap<String, String>) -> Result<Self> {
        let mut options = self.clone();
        fill(&mut options.materialize_deletions, "materialize_deletions", config, FLAG)?;
        fill(&mut options.materialize_deletions_threshold, "materialize_deletions_threshold", config, SHARE)?;
        fill(&mut options.defer_index_remap, "defer_index_remap", config, FLAG)?;
        fill(&mut options.source_budget_mode, "source_budget_mode", config, MODE)?;
        fill(&mut options.compaction_mode, "compaction_mode", config, COPYING)?;
        // A limit in the config paces routine compaction. It is not meant to forbid migrations.
        let limits = if self.data_storage_version.is_some() { &BTreeMap::new() } else { config };
        for (value, name, config, parser) in [
            (&mut options.target_rows_per_fragment, "target_rows_per_fragment", config, COUNT),
            (&mut options.max_bytes_per_file, "max_bytes_per_file", config, SIZE),
            (&mut options.min_bytes_per_file, "min_bytes_per_file", config, SIZE),
            (&mut options.max_data_files_per_fragment, "max_data_files_per_fragment", config, COUNT),
            (&mut options.max_sort_bytes, "max_sort_bytes", config, SIZE),
            (&mut options.max_source_fragments, "max_source_fragments", limits, COUNT),
            (&mut options.max_source_rows, "max_source_rows", limits, COUNT),
            (&mut options.max_source_bytes, "max_source_bytes", limits, SIZE),
        ] {
            fill(value, name, config, parser)?;
            if *value == Some(0) {
                return Err(Error::BadOption { option: name.into(), value: "0".into(), expected: "above zero" });
            }
        }
        options.check_together()?;
        Ok(options)
    }

    fn check_together(&self) -> Result<()> {
        let bad = |option: &str, value, expected| Err(Error::BadOption { option: option.into(), value, expected });
        if !(0.0..=f64::MAX).contains(&self.threshold()) {
            return bad("materialize_deletions_threshold", self.threshold().to_string(), "a share, such as 0.1");
        }
        if let Some(least) = self.min_bytes_per_file
            && least > self.max_bytes_per_file.unwrap_or(DEFAULT_MAX_BYTES)
        {
            return bad("min_bytes_per_file", least.to_string(), "at most max_bytes_per_file");
        }
        match self.scope {
            Some(Scope::RepackColumns) if self.max_data_files_per_fragment.is_none() => {
                bad("scope", "repack_columns".into(), "given together with max_data_files_per_fragment")
            }
            Some(Scope::RepackColumns) if self.data_storage_version.is_some() => {
                Err(Error::ConflictingOptions { first: "scope=repack_columns", second: "data_storage_version" })
            }
            _ => Ok(()),
        }
    }
}

/// How to read one kind of value from a table's config.
#[derive(Clone, Copy)]
struct Parser<T> {
    parse: fn(&str) -> Option<T>,
    expected: &'static str,
}

const COUNT: Parser<u64> =
    Parser { parse: |text| text.replace(['_', ','], "").parse().ok(), expected: "a whole number" };
const SIZE: Parser<u64> = Parser { parse: |text| text.parse().ok().map(|ByteSize(bytes)| bytes), expected: "a size" };
const FLAG: Parser<bool> = Parser { parse: |text| text.parse().ok(), expected: "true or false" };
const MODE: Parser<BudgetMode> = Parser { parse: |text| text.parse().ok(), expected: "hard or soft" };
const COPYING: Parser<CompactionMode> = Parser { parse: |text| text.parse().ok(), expected: COMPACTION_MODES };
const SHARE: Parser<f64> = Parser { parse: |text| text.parse().ok(), expected: "a number" };

/// Sets an option from the config, unless it has a value already.
fn fill<T>(value: &mut Option<T>, name: &str, config: &BTreeMap<String, String>, parser: Parser<T>) -> Result<()> {
    let namespace = if name == "max_sort_bytes" { "lancepack" } else { "lance.compaction" };
    let option = format!("{namespace}.{name}");
    if let Some(text) = config.get(&option).filter(|_| value.is_none()) {
        let bad = || Error::BadOption { option, value: text.clone(), expected: parser.expected };
        *value = Some((parser.parse)(&text.trim().to_lowercase()).ok_or_else(bad)?);
    }
    Ok(())
}

/// Which part of a balanced table to compact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Storage {
    /// The table itself.
    #[default]
    Default,
    /// The sibling dataset that holds its blobs.
    Sibling,
    /// The table and its sibling.
    All,
}

/// Which kinds of work to plan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// Rewrites and folds.
    #[default]
    All,
    /// Writing fragments again, which moves their rows.
    RewriteFragments,
    /// Folding the data files of a fragment, which moves no row.
    RepackColumns,
}

/// Whether the limits on what a plan reads may be passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BudgetMode {
    /// No task may pass the limits.
    Hard,
    /// The first task may pass the limits, so that a run makes progress however large the fragments are.
    Soft,
}

/// Whether a rewrite may copy pages, under pylance's names for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionMode {
    /// Every value is decoded, and encoded afresh.
    Reencode,
    /// Pages are copied wherever that gives the same rows under the same settings.
    #[serde(alias = "force_binary_copy")]
    TryBinaryCopy,
}

const COMPACTION_MODES: &str = "reencode, try_binary_copy or force_binary_copy";

macro_rules! parse_by_name {
    ($($choice:ty: $option:literal, $expected:expr;)*) => {$(
        impl FromStr for $choice {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                serde_json::from_value(name.trim().to_lowercase().replace('-', "_").into())
                    .map_err(|_| Error::BadOption { option: $option.into(), value: name.into(), expected: $expected })
            }
        }
    )*};
}

parse_by_name! {
    Storage: "storage", "default, sibling or all";
    Scope: "scope", "all, rewrite_fragments or repack_columns";
    CompactionMode: "compaction_mode", COMPACTION_MODES;
    BudgetMode: "source_budget_mode", "hard or soft";
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(name: &str, value: &str) -> BTreeMap<String, String> {
        BTreeMap::from([(format!("lance.compaction.{name}"), value.to_owned())])
    }

    #[test]
    fn the_config_fills_only_what_the_caller_left_open() {
        let config = config("target_rows_per_fragment", " 1,000 ");
        assert_eq!(PlanOptions::default().resolve(&config).unwrap().target_rows_per_fragment, Some(1000));
        let given = PlanOptions { target_rows_per_fragment: Some(5), ..Default::default() };
        assert_eq!(given.resolve(&config).unwrap(), given);
    }

    #[test]
    fn a_configured_limit_on_the_sources_does_not_apply_to_a_migration() {
        let config = config("max_source_bytes", "1 MiB");
        assert_eq!(PlanOptions::default().resolve(&config).unwrap().max_source_bytes, Some(1 << 20));
        let migration = PlanOptions { data_storage_version: Some(FileVersion::STABLE), ..Default::default() };
        assert_eq!(migration.resolve(&config).unwrap().max_source_bytes, None);
    }

    #[test]
    fn a_bad_value_is_named() {
        for (name, value) in
            [("max_source_rows", "0"), ("defer_index_remap", "maybe"), ("materialize_deletions_threshold", "-1")]
        {
            let error = PlanOptions::default().resolve(&config(name, value)).unwrap_err();
            assert!(matches!(error, Error::BadOption { option, .. } if option.ends_with(name)));
        }
    }
}

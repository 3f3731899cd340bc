//! What to compact, and how.

use std::collections::BTreeMap;
use std::str::FromStr;

use bytesize::ByteSize;
use lancepack_fragment::{FileVersion, FragmentId};
use lancepack_table::Snapshot;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const DEFAULT_TARGET_ROWS: u64 = 1 << 20;
/// Object stores limit a file to about 100 GiB.
pub(crate) const DEFAULT_MAX_BYTES: u64 = 90 << 30;
const DEFAULT_THRESHOLD: f64 = 0.1;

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
    /// Both.
    All,
}

impl FromStr for Storage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "default" => Ok(Self::Default),
            "sibling" => Ok(Self::Sibling),
            "all" => Ok(Self::All),
            _ => Err(Error::BadOption {
                option: "storage".into(),
                value: name.into(),
                expected: "default, sibling or all",
            }),
        }
    }
}

/// The options of a plan. One that is `None` comes from the table's `lance.compaction.*` config, or has its default.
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
    /// The share of deleted rows, or of dropped columns' bytes, above which they are one. The default is 0.1.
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
}

impl PlanOptions {
    /// The share of dead rows or bytes that is worth a rewrite.
    pub fn threshold(&self) -> f64 {
        self.materialize_deletions_threshold.unwrap_or(DEFAULT_THRESHOLD)
    }

    /// The file version that a table's config asks routine compactions to write, if it names one.
    ///
    /// As in Lance, this applies to the fragments that are rewritten anyway. It starts no migration.
    pub fn configured_file_version(snapshot: &Snapshot) -> Result<Option<FileVersion>> {
        const OPTION: &str = "lance.compaction.data_storage_version";
        let Some(text) = snapshot.config().get(OPTION) else { return Ok(None) };
        let is_legacy = |version| version == FileVersion::Legacy;
        let expected = match text.parse() {
            Ok(version) if is_legacy(version) == is_legacy(snapshot.file_version()) => return Ok(Some(version)),
            Ok(_) if is_legacy(snapshot.file_version()) => {
                "legacy, until `lancepack migrate` has moved the whole table"
            }
            _ => "2.0, 2.1, 2.2 or stable",
        };
        Err(Error::BadOption { option: OPTION.into(), value: text.clone(), expected })
    }

    /// Fills the gaps from a table's config, and checks every value.
    pub(crate) fn resolve(&self, config: &BTreeMap<String, String>) -> Result<Self> {
        fn fill<T>(
            value: &mut Option<T>,
            name: &str,
            config: &BTreeMap<String, String>,
            (parse, expected): Parser<T>,
        ) -> Result<()> {
            let option = format!("lance.compaction.{name}");
            if let Some(text) = config.get(&option).filter(|_| value.is_none()) {
                let parsed = parse(&text.trim().to_lowercase());
                *value = Some(parsed.ok_or_else(|| Error::BadOption { option, value: text.clone(), expected })?);
            }
            Ok(())
        }
        type Parser<T> = (fn(&str) -> Option<T>, &'static str);
        let count: Parser<u64> = (|text| text.replace(['_', ','], "").parse().ok(), "a whole number");
        let size: Parser<u64> = (|text| text.parse().ok().map(|ByteSize(bytes)| bytes), "a size");
        let flag: Parser<bool> = (|text| text.parse().ok(), "true or false");
        let share: Parser<f64> = (|text| text.parse().ok(), "a number");
        let mut options = self.clone();
        fill(&mut options.materialize_deletions, "materialize_deletions", config, flag)?;
        fill(&mut options.materialize_deletions_threshold, "materialize_deletions_threshold", config, share)?;
        fill(&mut options.defer_index_remap, "defer_index_remap", config, flag)?;
        // A limit in the config paces routine compaction. It is not meant to forbid migrations.
        let limits = if self.data_storage_version.is_some() { &BTreeMap::new() } else { config };
        for (value, name, config, parser) in [
            (&mut options.target_rows_per_fragment, "target_rows_per_fragment", config, count),
            (&mut options.max_bytes_per_file, "max_bytes_per_file", config, size),
            (&mut options.max_source_fragments, "max_source_fragments", limits, count),
            (&mut options.max_source_rows, "max_source_rows", limits, count),
            (&mut options.max_source_bytes, "max_source_bytes", limits, size),
        ] {
            fill(value, name, config, parser)?;
            if *value == Some(0) {
                return Err(Error::BadOption { option: name.into(), value: "0".into(), expected: "above zero" });
            }
        }
        if !(0.0..=f64::MAX).contains(&options.threshold()) {
            let (option, value) = ("materialize_deletions_threshold".into(), options.threshold().to_string());
            return Err(Error::BadOption { option, value, expected: "a share, such as 0.1" });
        }
        Ok(options)
    }
}

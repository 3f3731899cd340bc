//! The options of a plan that are one of a few words.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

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

macro_rules! parse_by_name {
    ($($choice:ty: $option:literal, $expected:literal;)*) => {$(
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
    BudgetMode: "source_budget_mode", "hard or soft";
}

//! What the name of a data file says about the file: `<random>[_purged][-<order>-<run>-<rank>].lance`.
//!
//! Lance's manifest has no place for these facts, and other writers would not keep one up to date. A file's name stays
//! for exactly as long as its content does. This is a stored format, which every later release must read.

use serde::{Deserialize, Serialize};

const PURGED: &str = "_purged";
const ENDING: &str = ".lance";

/// A place in a sorted run. A run is the fragments that one sort writes: each is in order, and none overlaps another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunPlace {
    /// The [code](lancepack_sort::Order::code) of the run's order.
    pub order: String,
    /// Tells the run from the table's other runs. It is the lowest id of the fragments that were sorted into it.
    pub run: u32,
    /// How many rows came before this place when the run was written.
    pub rank: u64,
}

/// The stamps in the name of a data file. A file that another program wrote has none.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stamps {
    /// Whether a purge wrote the file, which therefore has no bytes but those of its own rows.
    pub is_purged: bool,
    /// Where the file's first row is in a sorted run.
    pub place: Option<RunPlace>,
}

impl Stamps {
    /// Reads the stamps from the path that a manifest has for a data file.
    pub fn of(path: &str) -> Self {
        let parts = Vec::from_iter(path.strip_suffix(ENDING).unwrap_or_default().split('-'));
        let place = || {
            let [_, order, run, rank] = parts[..] else { return None };
            Some(RunPlace { order: order.to_owned(), run: run.parse().ok()?, rank: rank.parse().ok()? })
        };
        Self { is_purged: parts[0].ends_with(PURGED), place: place() }
    }

    /// Adds the stamps to `random_path`, the name that a new data file would otherwise have.
    pub fn applied_to(&self, random_path: &str) -> String {
        let purged = if self.is_purged { PURGED } else { "" };
        let place = self.place.as_ref().map(|RunPlace { order, run, rank }| format!("-{order}-{run}-{rank}"));
        format!("{}{purged}{}{ENDING}", random_path.trim_end_matches(ENDING), place.unwrap_or_default())
    }
}

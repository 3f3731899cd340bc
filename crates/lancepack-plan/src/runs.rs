//! How a table remembers which of its fragments are in order.
//!
//! The fragments that one sort writes are a run: each is in order, and none overlaps another. Lance's manifest has no
//! place for that, and other writers would not keep one up to date. So it is in the name of the data file, which stays for
//! exactly as long as the rows do: `<random>-<order>-<run>-<rank>.lance`.

use std::collections::{BTreeMap, BTreeSet};

use lancepack_sort::Order;
use lancepack_table::{Fragment, Snapshot};
use serde::{Deserialize, Serialize};

use crate::{PlanOptions, Result};

const ENDING: &str = ".lance";

/// A place in a sorted run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunPlace {
    /// The [code](Order::code) of the run's order.
    pub order: String,
    /// Tells the run from the table's others. It is the lowest id among the fragments that were sorted into it.
    pub run: u32,
    /// How many rows came before this place when the run was written.
    pub rank: u64,
}

impl RunPlace {
    /// The name of a data file that starts `rows_later` than this place. `random_path` is the name that it would have had.
    pub fn data_path(&self, random_path: &str, rows_later: u64) -> String {
        let Self { order, run, rank } = self;
        format!("{}-{order}-{run}-{}{ENDING}", random_path.trim_end_matches(ENDING), rank.saturating_add(rows_later))
    }

    /// The place that the name of a data file gives, if it gives one.
    pub fn in_path(path: &str) -> Option<Self> {
        let [_, order, run, rank] = Vec::from_iter(path.strip_suffix(ENDING)?.split('-'))[..] else { return None };
        Some(Self { order: order.to_owned(), run: run.parse().ok()?, rank: rank.parse().ok()? })
    }

    /// Where a fragment starts, if it is in `order`. It no longer is once a key has been written again, to another file.
    pub(crate) fn of(fragment: &Fragment, order: &Order) -> Option<Self> {
        let (place, others) =
            fragment.files().fold((None, Vec::new()), |(place, mut others), file| {
                match Self::in_path(&file.path).filter(|found| place.is_none() && found.order == order.code()) {
                    Some(found) => (Some(found), others),
                    None => {
                        others.extend(file.field_ids);
                        (place, others)
                    }
                }
            });
        place.filter(|_| !order.field_ids().any(|id| others.contains(&id)))
    }
}

/// How well a table's rows are in order.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Clustering {
    /// The option that gives the order: `sort_by` or `cluster_by`.
    pub method: &'static str,
    /// Its keys.
    pub keys: String,
    /// Whether the table's config names the order, so that every compaction keeps it.
    pub configured: bool,
    /// The rows in sorted runs.
    pub sorted_rows: u64,
    /// The other rows.
    pub unsorted_rows: u64,
    /// How many runs there are.
    pub runs: u64,
    /// In how many places the rows of one key may be: one for each run, and one for each fragment outside them.
    pub depth: u64,
}

impl Clustering {
    /// Judges a table by the order in its config, or else by the one that most of its rows are in, if there is any.
    pub fn of(snapshot: &Snapshot) -> Result<Option<Self>> {
        let configured = PlanOptions::default().with_configured_order(snapshot.config()).order(snapshot.schema())?;
        let Some(order) = configured.clone().or_else(|| commonest_order(snapshot)) else { return Ok(None) };
        let mut runs = BTreeSet::new();
        let mut unsorted = Vec::new();
        for fragment in snapshot.fragments() {
            match RunPlace::of(fragment, &order) {
                Some(place) => drop(runs.insert(place.run)),
                None => unsorted.push(u64::from(fragment.live_rows())),
            }
        }
        let unsorted_rows = unsorted.iter().sum();
        Ok(Some(Self {
            method: if order.is_clustered() { "cluster_by" } else { "sort_by" },
            keys: order.to_string(),
            configured: configured.is_some(),
            sorted_rows: snapshot.live_rows() - unsorted_rows,
            unsorted_rows,
            runs: runs.len() as u64,
            depth: (runs.len() + unsorted.len()) as u64,
        }))
    }
}

fn commonest_order(snapshot: &Snapshot) -> Option<Order> {
    let mut rows = BTreeMap::<String, u64>::new();
    for fragment in snapshot.fragments() {
        for place in fragment.files().filter_map(|file| RunPlace::in_path(&file.path)) {
            *rows.entry(place.order).or_default() += u64::from(fragment.live_rows());
        }
    }
    let orders = rows.iter().filter_map(|(code, rows)| Some((Order::from_code(code, snapshot.schema())?, rows)));
    orders.max_by_key(|(_, rows)| *rows).map(|(order, _)| order)
}

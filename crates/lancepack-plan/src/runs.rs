//! Works out from the [stamps](Stamps) of data files which of a table's fragments are in order.

use std::collections::{BTreeMap, BTreeSet};

use lancepack_sort::Order;
use lancepack_table::{Fragment, Metadata};
use serde::Serialize;

use crate::{PlanOptions, Result, RunPlace, Stamps};

impl RunPlace {
    /// Where a fragment starts, if it is in `order`. A fragment is out of order once a key column has been written
    /// again, to another file.
    pub(crate) fn of(fragment: &Fragment, order: &Order) -> Option<Self> {
        let (place, others) =
            fragment.files().fold((None, Vec::new()), |(place, mut others), file| {
                match Stamps::of(&file.path).place.filter(|found| place.is_none() && found.order == order.code()) {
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
    /// The order's keys.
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
    pub fn of(table: &Metadata) -> Result<Option<Self>> {
        let configured = PlanOptions::default().with_configured_order(table.config()).order(table.schema())?;
        let Some(order) = configured.clone().or_else(|| commonest_order(table)) else { return Ok(None) };
        let mut runs = BTreeSet::new();
        let mut unsorted = Vec::new();
        for fragment in table.fragments() {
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
            sorted_rows: table.live_rows() - unsorted_rows,
            unsorted_rows,
            runs: runs.len() as u64,
            depth: (runs.len() + unsorted.len()) as u64,
        }))
    }
}

fn commonest_order(table: &Metadata) -> Option<Order> {
    let mut rows = BTreeMap::<String, u64>::new();
    for fragment in table.fragments() {
        for place in fragment.files().filter_map(|file| Stamps::of(&file.path).place) {
            *rows.entry(place.order).or_default() += u64::from(fragment.live_rows());
        }
    }
    let orders = rows.iter().filter_map(|(code, rows)| Some((Order::from_code(code, table.schema())?, rows)));
    orders.max_by_key(|(_, rows)| *rows).map(|(order, _)| order)
}

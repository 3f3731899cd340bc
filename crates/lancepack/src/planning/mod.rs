//! Reads what the planners of `lancepack-plan` need to know and a manifest does not say, and calls them.

mod compaction;
mod dead_bytes;
mod indices;
mod pins;
mod stale;
mod survey;

pub(crate) use compaction::{Goal, migrating_to, plan_compaction};
pub(crate) use dead_bytes::weigh_dead_bytes;
pub(crate) use indices::{check_index_options, plan_indices};
pub(crate) use stale::{add_tasks_for_stale_entries, has_entries_for};
pub(crate) use survey::{finish_report, max_sort_rows, survey};

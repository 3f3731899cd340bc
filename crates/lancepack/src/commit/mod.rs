//! Turns finished work into versions. Each kind of work has its own transaction.
//!
//! A commit leaves out the results that another writer has overtaken, removes their files, and counts them in the tally.

mod finished;
mod folds;
mod fragment_ids;
mod indices;
mod merges;
mod migration;
mod result_files;
mod rewrite;
mod segments;

pub(crate) use finished::FinishedTask;
pub(crate) use folds::commit_folds;
pub(crate) use merges::{PlannedMerge, can_build_in_rewrite};
pub(crate) use result_files::commit_result_files;
pub(crate) use rewrite::commit_rewrites;
pub(crate) use segments::commit_segments;

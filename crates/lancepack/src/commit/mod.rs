//! Turns finished work into versions. Each kind of work has its own transaction.
//!
//! A commit leaves out the results that another writer has overtaken, removes their files, and counts them.

mod folds;
mod fragment_ids;
mod indices;
mod migration;
mod new_index;
mod result_files;
mod rewrite;
mod segments;

pub(crate) use self::folds::commit_folds;
pub(crate) use self::indices::{PlannedMerge, can_build_in_rewrite};
pub(crate) use self::new_index::{NewIndex, commit_new_index};
pub(crate) use self::result_files::commit_result_files;
pub(crate) use self::rewrite::{FinishedTask, commit_rewrites};
pub(crate) use self::segments::commit_segments;

//! Runs units of work, here or through an executor, and hands their results back in order. Work commits nothing.

mod alone;
mod fold;
mod planned;
mod remote;
mod rewrite;
mod running;
mod segment;
mod threads;
mod writer;

pub(crate) use alone::run_alone;
pub(crate) use planned::planned_snapshot;
pub(crate) use remote::as_reply;
pub(crate) use running::{Finished, Running, roll_back_on_failure, run_all};

//! Runs units of work, here or through an executor, and hands their results back in order. Work commits nothing.

mod planned;
mod remote;
mod rewrite;
mod running;
mod segment;
mod threads;
mod writer;

use lancepack_plan::{Outcome, Work, WorkResult};
use lancepack_table::Table;

pub(crate) use self::planned::{explain_missing_files, planned_snapshot};
pub(crate) use self::remote::as_reply;
pub(crate) use self::running::{Finished, Running, roll_back_on_failure, run_all};
pub(crate) use self::writer::locate;
use crate::context::Context;
use crate::{Error, Result};

/// Returns a result that can be stored or sent. After a failure none of the work's files stays.
pub(crate) async fn run_alone(context: &Context, table: &Table, work: Work) -> Result<WorkResult> {
    let planned = planned_snapshot(table, work.planned_on(), None).await?;
    planned.check_writable()?;
    let (stage, moves) = match &work {
        Work::Segment(task) => ("indexing", task.moves()?),
        _ => ("rewriting", Vec::new()),
    };
    let Finished { outcome, files, .. } =
        run_all(&context.locally(), stage, &planned, vec![work], moves).await?.remove(0);
    let portable = match outcome {
        Outcome::Rewritten(result) => result.into_portable().map(Box::new).map(Outcome::Rewritten).map_err(Error::from),
        other => Ok(other),
    };
    Ok(WorkResult { outcome: roll_back_on_failure(portable, vec![files.clone()]).await?, files: files.into_paths() })
}

//! The commands that act on every table of a database.

use std::time::{Duration, SystemTime};

use lancepack::{ErrorKind, InspectOptions, Maintenance, Selection, TableOutcome, TableReport, VerifyOptions};
use lancepack_text::{self as text, Interface, MetricsFile, kind_name};
use serde::Serialize;
use serde_json::json;

use crate::error::{FAILURE, Result};
use crate::output::{Log, Output, print};

/// Each line of JSON is what the command prints for that table alone.
fn show<T: Serialize>(output: &Output, tables: &[TableReport<T>], render: impl FnOnce() -> String) {
    output.bar.clear();
    if !output.json {
        return print(render());
    }
    for TableReport { reported_name, outcome, .. } in tables {
        let value = match outcome {
            Ok(value) => json!(value),
            Err(error) => {
                json!({ "table": reported_name, "error": Interface::Command.error(error), "kind": kind_name(error.kind()) })
            }
        };
        output.show(&value, |_| String::new());
    }
}

pub(crate) async fn inspect(
    output: &Output,
    location: &str,
    selection: &Selection,
    options: &InspectOptions,
) -> Result<u8> {
    let tables = output.engine.inspect_all(location, selection, options).await?;
    show(output, &tables, || text::health_of_all(&tables, Interface::Command, location, selection));
    Ok(if tables.iter().all(|table| table.outcome.is_ok()) { 0 } else { FAILURE })
}

pub(crate) async fn verify(
    output: &Output,
    location: &str,
    selection: &Selection,
    options: &VerifyOptions,
) -> Result<u8> {
    let tables = output.engine.verify_all(location, selection, options).await?;
    show(output, &tables, || text::verification_of_all(&tables, Interface::Command));
    let are_whole = tables.iter().all(|table| table.outcome.as_ref().is_ok_and(|report| report.problems.is_empty()));
    Ok(if are_whole { 0 } else { FAILURE })
}

/// Runs one pass, or one after each pause of `every` until the run is cancelled.
pub(crate) async fn maintain(
    output: &Output,
    mut maintenance: Maintenance,
    every: Option<Duration>,
    mut metrics: Option<MetricsFile>,
) -> Result<u8> {
    let mut is_first = true;
    loop {
        let outcomes = maintenance.pass().await;
        // A pass that was stopped has reached only some tables, and has not finished those.
        let is_stopped = output.run.is_cancelled();
        let metrics = metrics.as_mut().filter(|_| !is_stopped);
        let recorded = metrics.map_or(Ok(()), |metrics| metrics.record(outcomes.as_deref().ok(), SystemTime::now()));
        let has_failed = match outcomes {
            Ok(outcomes) => show_pass(output, outcomes),
            // An option that is wrong from the start is a typing error. A store may come back, and a table may appear.
            Err(error)
                if every.is_none()
                    || (is_first && error.kind() != ErrorKind::Storage && !error.is_for_lack_of_tables()) =>
            {
                return Err(error.into());
            }
            Err(error) => {
                let error = error.to_string();
                log(output, json!({ "error": error }), format!("status=failed error={error:?}"));
                true
            }
        };
        let Some(pause) = every else {
            // A service is meant to be stopped, but a single pass that was stopped has not done its job.
            return match is_stopped {
                true => Err(lancepack_core::Error::Cancelled.into()),
                false => recorded.map(|()| if has_failed { FAILURE } else { 0 }).map_err(Into::into),
            };
        };
        // A full disk must not stop the upkeep that would free it. The stale metrics will raise an alert.
        recorded.unwrap_or_else(|error| Log::Timed.warn(error));
        let pause = pause.max(Duration::from_millis(10));
        if output.run.until_cancelled(tokio::time::sleep(pause)).await.is_none() {
            return Ok(0);
        }
        is_first = false;
    }
}

/// Prints a pass's outcomes, and returns whether any table failed.
fn show_pass(output: &Output, mut outcomes: Vec<TableOutcome>) -> bool {
    Interface::Command.present(&mut outcomes);
    outcomes.iter().for_each(|outcome| log(output, json!(outcome), text::outcome(outcome)));
    outcomes.iter().any(|outcome| !outcome.errors.is_empty())
}

fn log(output: &Output, value: serde_json::Value, line: String) {
    output.show(&Log::Timed.object(value), |_| Log::Timed.line(line));
}

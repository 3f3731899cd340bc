//! The commands that act on every table of a database.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use lancepack::{
    ErrorKind, Health, InspectOptions, Maintenance, Selection, Table, TableOutcome, VerifyOptions, VerifyReport,
};
use lancepack_text::{self as text, Interface, kind_name};
use serde::Serialize;
use serde_json::json;

use crate::error::{Error, FAILURE, Result};
use crate::metrics::MetricsFile;
use crate::output::{Output, print, warn};

/// What a command found out about one table, or the kind and the message of its failure.
struct Line<T> {
    name: String,
    uri: String,
    reported_name: String,
    outcome: std::result::Result<T, (ErrorKind, String)>,
}

impl<T> Line<T> {
    fn as_text(&self) -> ((&str, &str), std::result::Result<&T, &str>) {
        ((&self.name, &self.uri), self.outcome.as_ref().map_err(|(_, message)| message.as_str()))
    }
}

async fn for_each_table<T, F: Future<Output = lancepack::Result<T>>>(
    output: &Output,
    location: &str,
    selection: &Selection,
    work: impl Fn(Table) -> F,
) -> Result<Vec<Line<T>>> {
    let describe = |error: &lancepack::Error| (error.kind(), Interface::Command.error(error));
    let mut lines = Vec::new();
    for found in output.engine.open_all(location, selection).await? {
        let outcome = match found.table {
            Ok(table) => match work(table).await {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error.into()),
                outcome => outcome.map_err(|error| describe(&error)),
            },
            Err(error) => Err(describe(&error)),
        };
        lines.push(Line { name: found.name, uri: found.uri, reported_name: found.reported_name, outcome });
    }
    Ok(lines)
}

/// Each line of JSON is what the command prints for that table alone.
fn show<T: Serialize>(output: &Output, lines: &[Line<T>], render: impl FnOnce() -> String) {
    output.bar.clear();
    if !output.json {
        return print(render());
    }
    for line in lines {
        let value = match &line.outcome {
            Ok(value) => json!(value),
            Err((kind, error)) => json!({ "table": line.reported_name, "error": error, "kind": kind_name(*kind) }),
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
    let inspect = |table| async move { output.engine.inspect_with(&table, options).await };
    let mut lines = for_each_table(output, location, selection, inspect).await?;
    let need = |health: &Health| {
        let fragments = if health.compaction_tasks > 0 { health.stats.fragments } else { 0 };
        let has_work = health.next_command.is_some();
        Reverse((health.refusal.is_some(), has_work, fragments, health.unindexed_rows(), health.reclaimable_bytes))
    };
    lines.sort_by_key(|line| line.outcome.as_ref().ok().map(need));
    show(output, &lines, || text::health_of_all(lines.iter().map(Line::as_text), location, selection));
    Ok(if lines.iter().all(|line| line.outcome.is_ok()) { 0 } else { FAILURE })
}

pub(crate) async fn verify(
    output: &Output,
    location: &str,
    selection: &Selection,
    options: &VerifyOptions,
) -> Result<u8> {
    let verify = |table| async move { output.engine.verify(&table, options).await };
    let mut lines = for_each_table(output, location, selection, verify).await?;
    let problems = |line: &Line<VerifyReport>| line.outcome.as_ref().map_or(usize::MAX, |report| report.problems.len());
    lines.sort_by_key(|line| Reverse(problems(line)));
    show(output, &lines, || text::verification_of_all(lines.iter().map(Line::as_text)));
    Ok(if lines.iter().all(|line| problems(line) == 0) { 0 } else { FAILURE })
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
                output.show(&json!({ "error": error }), |_| format!("status=failed error={error:?}"));
                true
            }
        };
        let Some(pause) = every else {
            // A service is meant to be stopped, but a single pass that was stopped has not done its job.
            return match is_stopped {
                true => Err(Error::from(lancepack::Error::from(lancepack_core::Error::Cancelled))),
                false => recorded.map(|()| if has_failed { FAILURE } else { 0 }),
            };
        };
        // A full disk must not stop the upkeep that would free it. The stale metrics will raise an alert.
        recorded.unwrap_or_else(warn);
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
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    for outcome in &outcomes {
        let mut line = json!(outcome);
        line["time"] = time.to_string().into();
        output.show(&line, |_| format!("time={time} {}", text::outcome(outcome)));
    }
    outcomes.iter().any(|outcome| !outcome.errors.is_empty())
}

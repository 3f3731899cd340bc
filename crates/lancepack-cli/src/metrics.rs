//! The file of Prometheus metrics that `maintain` keeps.
//!
//! Each run starts from the figures in the file, so that counters and the time of the last success outlive a process
//! that a timer starts anew for every pass.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use lancepack::TableOutcome;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::error::Result;
use crate::files::{io, persist, stage};

const LAST_PASS: &str = "lancepack_last_pass_timestamp_seconds";
const LAST_SUCCESS: &str = "lancepack_last_success_timestamp_seconds";
const FAILURES: &str = "lancepack_failures_total";
const FRAGMENTS: &str = "lancepack_fragments";
const UNINDEXED_ROWS: &str = "lancepack_unindexed_rows";
const WRITTEN: &str = "lancepack_written_bytes_total";
const FREED: &str = "lancepack_freed_bytes_total";

const HELP: [(&str, &str); 7] = [
    (LAST_PASS, "When the last pass ended that could list the tables."),
    (LAST_SUCCESS, "When the last pass ended in which nothing failed for the table, or 0."),
    (FAILURES, "The passes in which something failed for the table."),
    (FRAGMENTS, "The fragments of the table."),
    (UNINDEXED_ROWS, "The most rows that any index of the table lacks."),
    (WRITTEN, "The size of the data files and index files that were committed."),
    (FREED, "The size of the files that were removed."),
];

pub(crate) struct MetricsFile {
    path: PathBuf,
    database: String,
    /// Each value by its metric and its table. The table is empty for the one metric of the whole database.
    samples: BTreeMap<(String, String), u64>,
}

impl MetricsFile {
    /// Fails if the file cannot be written, which is better known before the first pass than after it.
    pub(crate) fn open(path: PathBuf, database: String) -> Result<Self> {
        stage(&path)?;
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            outcome => outcome.map_err(io(&path))?,
        };
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let of_database = series.starts_with(LAST_PASS).then_some((LAST_PASS, "\"\"}"));
            let (metric, table) = of_database.or(series.split_once("{table="))?;
            // A label is quoted as a JSON string is, except that it may have tabs.
            let table = serde_json::from_str(&table.strip_suffix('}')?.replace('\t', "\\t")).ok()?;
            Some(((metric.to_owned(), table), value.parse().ok()?))
        };
        Ok(Self { path, database, samples: String::from_utf8_lossy(&text).lines().filter_map(sample).collect() })
    }

    /// Adds a pass, and replaces the file in one step. A pass without `outcomes` could not list the tables.
    pub(crate) fn record(&mut self, outcomes: Option<&[TableOutcome]>, now: SystemTime) -> Result<()> {
        match outcomes {
            Some(outcomes) => {
                self.add_pass(outcomes, now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
            }
            None => {
                let failures = self.samples.iter_mut().filter(|((metric, _), _)| metric == FAILURES);
                failures.for_each(|(_, count)| *count = count.saturating_add(1));
                self.samples.entry((LAST_PASS.to_owned(), String::new())).or_default();
            }
        }
        let text = self.text().expect("the metrics have valid and distinct names");
        persist(stage(&self.path)?, text.as_bytes(), &self.path)
    }

    /// The tables that are not among `outcomes` have been dropped, and their series end.
    fn add_pass(&mut self, outcomes: &[TableOutcome], now_seconds: u64) {
        let old = std::mem::take(&mut self.samples);
        self.samples.insert((LAST_PASS.to_owned(), String::new()), now_seconds);
        for outcome in outcomes {
            let key = |metric: &str| (metric.to_owned(), outcome.table.clone());
            let before = |metric| old.get(&key(metric)).copied();
            let sum = |metric, more: u64| Some(before(metric).unwrap_or(0).saturating_add(more));
            let has_failed = !outcome.errors.is_empty();
            let values = [
                (LAST_SUCCESS, Some(if has_failed { before(LAST_SUCCESS).unwrap_or(0) } else { now_seconds })),
                (FAILURES, sum(FAILURES, has_failed.into())),
                (FRAGMENTS, outcome.state.map(|state| state.fragments)),
                (UNINDEXED_ROWS, outcome.state.map(|state| state.unindexed_rows)),
                (WRITTEN, sum(WRITTEN, outcome.bytes_written())),
                (FREED, sum(FREED, outcome.cleanup.as_ref().map_or(0, |report| report.bytes_freed))),
            ];
            self.samples.extend(values.into_iter().filter_map(|(metric, value)| Some((key(metric), value?))));
        }
    }

    fn text(&self) -> prometheus::Result<String> {
        let registry = Registry::new();
        for (name, help) in HELP {
            // The collector joins all files of a directory, and two of them may be for one database.
            let labels = if name == LAST_PASS { &["database", "file"][..] } else { &["table"] };
            let file = self.path.file_name().unwrap_or_default().to_string_lossy();
            let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
            let gauges = IntGaugeVec::new(Opts::new(name, help), labels)?;
            for ((_, table), &value) in self.samples.iter().filter(|((metric, _), _)| metric == name) {
                let table = if name == LAST_PASS { &[&*self.database, &file][..] } else { &[&**table] };
                counters.with_label_values(table).inc_by(value);
                gauges.with_label_values(table).set(value as i64);
            }
            registry.register(if name.ends_with("_total") { Box::new(counters) } else { Box::new(gauges) })?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

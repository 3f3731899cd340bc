//! The file of Prometheus metrics that `maintain` keeps.
//!
//! Each run starts from the figures in the file, so that counters and the time of the last success outlive a process
//! that a timer starts anew for every pass.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lancepack::TableOutcome;
use lancepack_store::{Error, OutputFile, Result, with_home};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

const LAST_PASS: &str = "lancepack_last_pass_timestamp_seconds";
const LAST_SUCCESS: &str = "lancepack_last_success_timestamp_seconds";
const FAILURES: &str = "lancepack_failures_total";
const FRAGMENTS: &str = "lancepack_fragments";
const UNINDEXED_ROWS: &str = "lancepack_unindexed_rows";
const DELETED_ROWS: &str = "lancepack_deleted_rows";
const INDEX_SEGMENTS: &str = "lancepack_index_segments";
const VERSIONS: &str = "lancepack_versions";
const DISK: &str = "lancepack_disk_bytes";
const RECLAIMABLE: &str = "lancepack_reclaimable_bytes";
const PINNED: &str = "lancepack_pinned_bytes";
const DURATION: &str = "lancepack_last_pass_duration_seconds";
const WRITTEN: &str = "lancepack_written_bytes_total";
const FREED: &str = "lancepack_freed_bytes_total";

const HELP: [(&str, &str); 14] = [
    (LAST_PASS, "When the last pass ended that could list the tables."),
    (LAST_SUCCESS, "When the last pass ended in which nothing failed for the table, or 0."),
    (FAILURES, "The passes in which something failed for the table."),
    (FRAGMENTS, "The fragments of the table."),
    (UNINDEXED_ROWS, "The most rows that any index of the table lacks."),
    (DELETED_ROWS, "The deleted rows that the table's files still hold."),
    (INDEX_SEGMENTS, "The segments of all indices of the table."),
    (VERSIONS, "The versions that the table keeps."),
    (DISK, "The size of all files under the table."),
    (RECLAIMABLE, "What cleanups free once the table's older versions have expired."),
    (PINNED, "What only tags and branches keep, and no cleanup can free."),
    (DURATION, "How long the last pass spent on the table."),
    (WRITTEN, "The size of the data files and index files that were committed."),
    (FREED, "The size of the files that were removed."),
];

/// The figures of passes over a database, in a file that the node exporter's textfile collector reads.
pub struct MetricsFile {
    path: PathBuf,
    database: String,
    /// Each value by its metric and its table. The table is empty for the one metric of the whole database.
    samples: BTreeMap<(String, String), f64>,
}

impl MetricsFile {
    /// Fails if the file cannot be written, which is better known before the first pass than after it.
    pub fn open(path: &Path, database: String) -> Result<Self> {
        let path = with_home(path.to_owned());
        OutputFile::start(&path)?;
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            outcome => {
                outcome.map_err(|error| Error::Storage { file: path.display().to_string(), source: error.into() })?
            }
        };
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let of_database = series.starts_with(LAST_PASS).then_some((LAST_PASS, "\"\"}"));
            let (metric, table) = of_database.or(series.split_once("{table="))?;
            // A label is quoted as a JSON string is, except that it may have tabs.
            let table = serde_json::from_str(&table.strip_suffix('}')?.replace('\t', "\\t")).ok()?;
            Some(((metric.to_owned(), table), value.parse().ok().filter(|value| *value >= 0.0)?))
        };
        Ok(Self { path, database, samples: String::from_utf8_lossy(&text).lines().filter_map(sample).collect() })
    }

    /// Adds a pass, and replaces the file in one step. A pass without `outcomes` could not list the tables.
    pub fn record(&mut self, outcomes: Option<&[TableOutcome]>, now: SystemTime) -> Result<()> {
        match outcomes {
            Some(outcomes) => {
                self.add_pass(outcomes, now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
            }
            None => {
                let failures = self.samples.iter_mut().filter(|((metric, _), _)| metric == FAILURES);
                failures.for_each(|(_, count)| *count += 1.0);
                self.samples.entry((LAST_PASS.to_owned(), String::new())).or_default();
            }
        }
        let text = self.text().expect("the metrics have valid and distinct names");
        OutputFile::start(&self.path)?.finish(text.as_bytes())
    }

    /// The tables that are not among `outcomes` have been dropped, and their series end.
    fn add_pass(&mut self, outcomes: &[TableOutcome], now_seconds: u64) {
        let old = std::mem::take(&mut self.samples);
        self.samples.insert((LAST_PASS.to_owned(), String::new()), now_seconds as f64);
        for outcome @ TableOutcome { state, disk, .. } in outcomes {
            let key = |metric: &str| (metric.to_owned(), outcome.table.clone());
            let before = |metric| old.get(&key(metric)).map_or(0, |&value| value as u64);
            let sum = |metric, more: u64| Some(before(metric).saturating_add(more));
            let has_failed = !outcome.errors.is_empty();
            let values = [
                (LAST_SUCCESS, Some(if has_failed { before(LAST_SUCCESS) } else { now_seconds })),
                (FAILURES, sum(FAILURES, has_failed.into())),
                (FRAGMENTS, state.map(|state| state.fragments)),
                (UNINDEXED_ROWS, state.map(|state| state.unindexed_rows)),
                (DELETED_ROWS, state.map(|state| state.deleted_rows)),
                (INDEX_SEGMENTS, state.map(|state| state.index_segments)),
                (VERSIONS, disk.map(|disk| disk.versions)),
                (DISK, disk.map(|disk| disk.bytes)),
                (RECLAIMABLE, disk.map(|disk| disk.expiring_bytes)),
                (PINNED, disk.map(|disk| disk.pinned_bytes)),
                (WRITTEN, sum(WRITTEN, outcome.bytes_written())),
                (FREED, sum(FREED, outcome.cleanup.as_ref().map_or(0, |report| report.bytes_freed))),
            ];
            self.samples.insert(key(DURATION), outcome.duration.as_secs_f64());
            self.samples.extend(values.into_iter().filter_map(|(metric, value)| Some((key(metric), value? as f64))));
        }
    }

    fn text(&self) -> prometheus::Result<String> {
        let registry = Registry::new();
        for (name, help) in HELP {
            // The collector joins all files of a directory, and two of them may be for one database.
            let labels = if name == LAST_PASS { &["database", "file"][..] } else { &["table"] };
            let file = self.path.file_name().unwrap_or_default().to_string_lossy();
            let counters = CounterVec::new(Opts::new(name, help), labels)?;
            let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
            for ((_, table), &value) in self.samples.iter().filter(|((metric, _), _)| metric == name) {
                let table = if name == LAST_PASS { &[&*self.database, &file][..] } else { &[&**table] };
                counters.with_label_values(table).inc_by(value);
                gauges.with_label_values(table).set(value);
            }
            registry.register(if name.ends_with("_total") { Box::new(counters) } else { Box::new(gauges) })?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

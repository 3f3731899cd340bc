//! Runs one operation on threads of its own, while the calling thread attends to Ctrl-C, progress and logging.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use lancepack::{Engine, EngineOptions, Error, ErrorKind, Run, Table};
use lancepack_core::message::sanitized;
use lancepack_table::RowReader;
use lancepack_text::{BUG, Bar, TICK, logger};
use pyo3::prelude::*;
use serde::Deserialize;
use tracing::Level;
use tracing::instrument::WithSubscriber;

use crate::convert::{exception, raised};
use crate::executor::PythonExecutor;
use crate::target::Target;

/// Python's numbers for the levels of a log.
const LEVELS: [(Level, u8); 3] = [(Level::DEBUG, 10), (Level::INFO, 20), (Level::WARN, 30)];

/// The options that every function takes.
#[derive(Deserialize)]
pub(crate) struct Resources {
    storage_options: BTreeMap<String, String>,
    memory_limit: Option<u64>,
    num_threads: Option<u16>,
    spill_dir: Option<PathBuf>,
    fsync: bool,
}

/// A table and the resources for working on it. Each operation is a method.
#[pyclass(frozen)]
pub(crate) struct Call {
    pub target: Arc<Target>,
    engine: Engine,
    shows_bar: bool,
    progress: Option<Py<PyAny>>,
    /// The run of the last operation.
    last_run: Mutex<Run>,
    /// What `take` remembers of the one version that a call takes rows from.
    pub rows: Arc<OnceLock<RowReader>>,
}

/// What the operation's threads tell the calling thread.
enum Message<T> {
    Log(Level, String),
    /// The outcome, and the tables that the user may have meant if there was none at the URI.
    Done(Option<(Result<T, Error>, Vec<String>)>),
}

impl Call {
    pub(crate) fn prepare(
        mut target: Target,
        resources: Resources,
        shows_bar: bool,
        progress: Option<Py<PyAny>>,
        executor: Option<PythonExecutor>,
    ) -> PyResult<Self> {
        let mut options = EngineOptions::default();
        options.memory_limit_bytes = resources.memory_limit;
        options.threads = resources.num_threads.map(usize::from);
        options.spill_directory = resources.spill_dir;
        options.store.fsync = resources.fsync;
        options.store.storage_options = resources.storage_options;
        options.catalog = target.take_catalog().map_err(|error| raised(error, &[]))?;
        let mut engine = Engine::new(&options).map_err(|error| raised(error, &[]))?;
        if let Some(executor) = executor {
            engine = engine.with_executor(Arc::new(executor));
        }
        Ok(Self {
            target: Arc::new(target),
            engine,
            shows_bar,
            progress,
            last_run: Mutex::default(),
            rows: Arc::default(),
        })
    }

    /// The requests of the last operation that have not been reported yet.
    pub(crate) fn take_traffic(&self) -> lancepack::Traffic {
        self.last_run.lock().expect("nothing panics under the lock").take_traffic()
    }

    /// Opens the table, and [runs](Self::run) `operation` on it.
    pub(crate) fn on_table<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        py: Python<'_>,
        operation: impl FnOnce(Engine, Table) -> F + Send + 'static,
    ) -> PyResult<T> {
        let target = self.target.clone();
        self.run(py, |engine| async move {
            let table = target.open(&engine).await?;
            operation(engine, table).await
        })
    }

    /// Runs `operation` without the GIL. After Ctrl-C it waits until the operation has removed its files.
    pub(crate) fn run<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        py: Python<'_>,
        operation: impl FnOnce(Engine) -> F,
    ) -> PyResult<T> {
        let (run, runtime, (sender, messages)) = (Run::default(), self.engine.runtime()?, mpsc::channel());
        *self.last_run.lock().expect("nothing panics under the lock") = run.clone();
        let log = py.import("logging")?.call_method1("getLogger", ("lancepack",))?;
        let least: u8 = log.call_method0("getEffectiveLevel")?.extract()?;
        let level = LEVELS.iter().find(|(_, number)| least <= *number).map_or(Level::ERROR, |(level, _)| *level);
        let lines = sender.clone();
        let logger = logger(level, move |level, line| _ = lines.send(Message::Log(level, line.to_owned())));
        let (engine, work) = (self.engine.clone(), operation(self.engine.clone()));
        let work = async move {
            let outcome = work.await;
            let location = outcome.as_ref().err().and_then(Error::location_without_table).map(str::to_owned);
            (outcome, if let Some(location) = location { engine.tables_near(&location).await } else { Vec::new() })
        };
        let work = runtime.spawn(run.watch(work).with_subscriber(logger));
        runtime.spawn(async move { _ = sender.send(Message::Done(work.await.ok())) });

        let (log, bar) = (log.unbind(), Bar::new(self.shows_bar));
        let (outcome, interruption) = py.detach(move || {
            let mut interruption = None;
            let mut last_report = std::time::Instant::now();
            let outcome = loop {
                let line = match messages.recv_timeout(TICK) {
                    Ok(Message::Done(outcome)) => break outcome,
                    _ if interruption.is_some() => continue,
                    Ok(Message::Log(level, line)) => Some((level, line)),
                    Err(_) => None,
                };
                let attend = |py: Python<'_>| {
                    if let Some((level, line)) = line {
                        let number = LEVELS.iter().find(|(each, _)| *each == level).map_or(40, |(_, number)| *number);
                        log.call_method1(py, "log", (number, "%s", line))?;
                    }
                    if last_report.elapsed() >= TICK {
                        last_report = std::time::Instant::now();
                        self.report_progress(py, &run, &bar)?;
                    }
                    py.check_signals()
                };
                interruption = Python::attach(attend).inspect_err(|_| run.cancel()).err();
            };
            bar.clear();
            drop(runtime);
            (outcome, interruption)
        });
        for warning in self.engine.take_warnings() {
            py.import("warnings")?.call_method1("warn", (sanitized(&warning),))?;
        }
        match (interruption, outcome) {
            (Some(interruption), _) => Err(interruption),
            (None, Some((outcome, tables_nearby))) => outcome.map_err(|error| raised(error, &tables_nearby)),
            (None, None) => Err(exception(ErrorKind::Internal, BUG)),
        }
    }

    fn report_progress(&self, py: Python<'_>, run: &Run, bar: &Bar) -> PyResult<()> {
        let progress = run.progress();
        bar.show(progress);
        let figures = (progress.stage, progress.done_bytes, progress.total_bytes);
        self.progress.iter().try_for_each(|report| report.call1(py, figures).map(drop))
    }
}

//! The native part of the Python package. Requests and replies are JSON; `python/lancepack` gives them types.

mod executor;
mod request;

use std::ffi::OsString;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use indicatif::{ProgressBar, ProgressStyle};
use lancepack::{Engine, ErrorKind, text};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::executor::{CallingThread, Message};
use crate::request::{CallError, Request};

/// How often the calling thread looks for Ctrl-C, and reports progress.
const TICK: Duration = Duration::from_millis(100);
const BAR: &str = "{spinner} {msg:22} {wide_bar} {bytes}/{total_bytes} {elapsed}";

pyo3::create_exception!(_native, Failure, PyException, "A failed operation: its kind and its message.");

impl From<CallError> for PyErr {
    fn from(CallError(kind, message): CallError) -> Self {
        Failure::new_err((format!("{kind:?}"), text::sanitized(&message)))
    }
}

/// Rows that Arrow libraries take over without a copy.
#[pyclass(frozen)]
struct Rows(RecordBatch);

#[pymethods]
impl Rows {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer ignore it.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}

/// Runs a request on threads of its own. This one takes the GIL only to look for Ctrl-C, to report progress
/// and to call `executor`, a function that runs tasks elsewhere, given with how many it runs at once.
#[pyfunction]
fn call(
    py: Python<'_>,
    request: &str,
    progress: Option<Py<PyAny>>,
    executor: Option<(Py<PyAny>, usize)>,
) -> PyResult<(String, String, Option<Rows>)> {
    let request = Request::parse(request)?;
    let (sender, receiver) = mpsc::channel();
    let mut engine = Engine::new(&request.engine_options()?).map_err(CallError::from)?;
    if let Some((_, parallelism)) = executor {
        engine = engine.with_executor(Arc::new(CallingThread { messages: sender.clone(), parallelism }));
    }
    let runtime = engine.runtime()?;
    let bar = if request.bar { ProgressBar::new(0) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template(BAR).expect("the template is valid"));
    let work = runtime.spawn(request.execute(engine.clone()));
    runtime.spawn(async move {
        let bug =
            |_| CallError(ErrorKind::Internal, "lancepack has a bug, and stopped; RUST_BACKTRACE=1 shows where".into());
        sender.send(Message::Done(work.await.map_err(bug).flatten())).ok()
    });
    let warner = engine.clone();
    let reply = py.detach(move || {
        let mut interruption = None;
        let outcome = loop {
            match receiver.recv_timeout(TICK) {
                Ok(Message::Done(outcome)) => break outcome,
                _ if interruption.is_some() => continue,
                Ok(Message::Run(tasks, results)) => {
                    let (function, _) = executor.as_ref().expect("only an executor asks for this");
                    match Python::attach(|py| function.call1(py, (tasks,))?.extract(py)) {
                        Ok(reply) => _ = results.send(reply),
                        Err(error) => interruption = Some(error),
                    }
                    continue;
                }
                Err(_) => {}
            }
            let state = engine.progress();
            bar.set_length(state.total_bytes);
            bar.set_position(state.done_bytes);
            bar.set_message(state.stage);
            let look = |py: Python<'_>| {
                py.check_signals()?;
                progress.iter().try_for_each(|report| {
                    report.call1(py, (state.stage, state.done_bytes, state.total_bytes)).map(drop)
                })
            };
            // The operation still has to remove its files, so we keep waiting for it.
            interruption = Python::attach(look).inspect_err(|_| engine.cancel()).err();
        };
        bar.finish_and_clear();
        drop(runtime);
        interruption.map_or_else(|| Ok(outcome?), Err)
    });
    for warning in warner.take_warnings() {
        py.import("warnings")?.call_method1("warn", (text::sanitized(&warning),))?;
    }
    let reply = reply?;
    Ok((reply.value.to_string(), text::sanitized(&reply.text), reply.rows.map(Rows)))
}

#[pyfunction]
#[pyo3(name = "main")]
fn command(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| lancepack_cli::main(args))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    lancepack::silence_panics();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<Failure>())?;
    module.add_class::<Rows>()?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

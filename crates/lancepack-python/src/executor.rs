//! Lets a Python object run an operation's work, as the package's executor for Ray does.

use std::sync::Mutex;

use async_trait::async_trait;
use lancepack::{Error, Executor, Result, Work, WorkResult};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};
use tokio::sync::oneshot;

/// An object of the protocol `lancepack._options.Executor`.
#[derive(Debug, FromPyObject)]
pub(crate) struct PythonExecutor {
    /// Takes a unit of work as text, and returns a `concurrent.futures.Future` of its result as text.
    submit: Py<PyAny>,
    /// Returns how many units the cluster can run now.
    parallelism: Py<PyAny>,
    capacity: usize,
    batch_bytes: Option<u64>,
}

/// A Python future, which is cancelled if nobody waits for it any more.
struct Submitted(Py<PyAny>);

impl Drop for Submitted {
    fn drop(&mut self) {
        // Cancelling a future that has finished does nothing.
        let _ = Python::attach(|py| self.0.call_method0(py, "cancel"));
    }
}

#[async_trait]
impl Executor for PythonExecutor {
    async fn run(&self, work: Work) -> Result<WorkResult> {
        let failed = |error: PyErr| Error::ExecutorFailed { source: error.into() };
        let (sender, done) = oneshot::channel::<()>();
        let sender = Mutex::new(Some(sender));
        let on_done = move |_: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
            drop(sender.lock().expect("taking cannot panic").take());
        };
        let text = work.to_json();
        let future = Python::attach(|py| {
            let future = Submitted(self.submit.call1(py, (text,))?);
            future.0.call_method1(py, "add_done_callback", (PyCFunction::new_closure(py, None, None, on_done)?,))?;
            Ok(future)
        });
        let future = future.map_err(failed)?;
        let _ = done.await;
        let reply: String = Python::attach(|py| future.0.call_method0(py, "result")?.extract(py)).map_err(failed)?;
        Ok(WorkResult::from_json(&reply)?)
    }

    fn parallelism(&self) -> usize {
        // The figure only sizes batches. If the cluster cannot be asked, the work that is sent to it will say why.
        Python::attach(|py| self.parallelism.call0(py)?.extract(py)).unwrap_or(1)
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn batch_bytes(&self) -> Option<u64> {
        self.batch_bytes
    }
}

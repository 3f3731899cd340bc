//! Lets Python objects stand for a namespace and for a commit lock. Each is called on a thread that may block.

use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use lancepack::catalog::{CommitLock, Failure, FailureKind, HeldLock, NamespaceClient, Operation};
use lancepack_core::Cause;
use lancepack_table::Version;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

/// A `lancepack._catalog.Requests`, which takes the name of an operation and a request, and returns the answer.
#[derive(Debug)]
pub(crate) struct PythonNamespace(pub Arc<Py<PyAny>>);

#[async_trait]
impl NamespaceClient for PythonNamespace {
    async fn call(&self, operation: Operation, request: Value) -> Result<Value, Failure> {
        let requests = self.0.clone();
        let call = move |py: Python<'_>| {
            let answer = requests.call1(py, (format!("{operation:?}"), request.to_string()));
            answer.and_then(|answer| answer.extract::<String>(py)).map_err(|error| {
                // Any exception but one of the specification's may have come after the request took effect.
                let code = error.value(py).getattr("code").and_then(|code| code.extract());
                let kind = code.ok().and_then(FailureKind::of_namespace_code);
                Failure::new(kind.unwrap_or(FailureKind::Unavailable), error.to_string())
            })
        };
        let broken = |cause: Cause| Failure::new(FailureKind::Unavailable, cause);
        let answer = spawn_blocking(|| Python::attach(call)).await.map_err(|error| broken(error.into()))??;
        serde_json::from_str(&answer).map_err(|error| broken(error.into()))
    }
}

/// A function like pylance's `commit_lock`, which returns a context manager for a version.
#[derive(Debug)]
pub(crate) struct PythonLock(pub Arc<Py<PyAny>>);

/// The thread that is inside the lock. Many locks can be released only by the thread that has taken them.
struct LockThread {
    outcome: mpsc::Sender<bool>,
    thread: JoinHandle<PyResult<()>>,
}

#[async_trait]
impl CommitLock for PythonLock {
    async fn acquire(&self, version: Version) -> Result<Option<Box<dyn HeldLock>>, Cause> {
        let (lock, (entered, is_entered), (outcome, awaited)) = (self.0.clone(), oneshot::channel(), mpsc::channel());
        let channels = std::sync::Mutex::new(Some((entered, awaited)));
        let commit = move |arguments: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
            let (entered, awaited) = channels.lock().expect("taking cannot panic").take().expect("it is called once");
            let _ = entered.send(());
            arguments.py().detach(move || awaited.recv() == Ok(true))
        };
        let hold = move |py: Python<'_>| {
            let commit = PyCFunction::new_closure(py, None, None, commit)?;
            py.import("lancepack._catalog")?.call_method1("hold", (&*lock, version.0, commit)).map(drop)
        };
        let mut thread = spawn_blocking(|| Python::attach(hold));
        tokio::select! {
            biased;
            Ok(()) = is_entered => Ok(Some(Box::new(LockThread { outcome, thread }))),
            // A lock that returns without having been entered has reported a conflict.
            ended = &mut thread => Ok(ended?.map(|()| None)?),
        }
    }
}

#[async_trait]
impl HeldLock for LockThread {
    async fn release(self: Box<Self>, has_committed: bool) -> Result<(), Cause> {
        self.outcome.send(has_committed)?;
        Ok(self.thread.await??)
    }
}

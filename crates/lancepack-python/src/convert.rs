//! Converts Python's arguments to the library's values, and the library's rows and errors to Python's.

use std::fmt::Display;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use lancepack::{Error, ErrorKind};
use lancepack_core::message::sanitized;
use lancepack_text::{Interface, kind_name, parse};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde::de::DeserializeOwned;

/// A value of the library, given as the dictionary of its fields or as a list. NumPy's and Arrow's values count too.
pub(crate) struct Given<T>(pub T);

impl<T: DeserializeOwned> FromPyObject<'_, '_> for Given<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let json: String = value.py().import("lancepack._values")?.call_method1("to_json", (value,))?.extract()?;
        let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json));
        parsed.map(Self).map_err(|error| {
            // The position in the JSON would mean nothing to the caller.
            let message = error.to_string();
            exception(ErrorKind::Usage, message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem))
        })
    }
}

/// The bytes of a size such as `1GiB`, which was given for the option `name`.
#[pyfunction]
pub(crate) fn size(name: &str, text: &str) -> PyResult<u64> {
    parse::size(text).map_err(|problem| exception(ErrorKind::Usage, format_args!("{name}: {problem}")))
}

/// The seconds and the nanoseconds of a duration such as `7d`, which was given for the option `name`.
#[pyfunction]
pub(crate) fn duration(name: &str, text: &str) -> PyResult<(u64, u32)> {
    let parts = |duration: Duration| (duration.as_secs(), duration.subsec_nanos());
    parse::duration(text).map(parts).map_err(|problem| exception(ErrorKind::Usage, format_args!("{name}: {problem}")))
}

/// The fields, as JSON, of a rule such as `1d:7d` that thins out old versions.
#[pyfunction]
pub(crate) fn keep_one(text: &str) -> PyResult<String> {
    let rule =
        parse::keep_one(text).map_err(|problem| exception(ErrorKind::Usage, format_args!("keep_one: {problem}")))?;
    Ok(serde_json::json!(rule).to_string())
}

/// The package's exception for a kind of error.
pub(crate) fn exception(kind: ErrorKind, message: impl Display) -> PyErr {
    let arguments = (kind_name(kind), sanitized(&message.to_string()));
    Python::attach(|py| {
        match py.import("lancepack._errors").and_then(|errors| errors.call_method1("of_kind", arguments)) {
            Ok(exception) => PyErr::from_value(exception),
            Err(error) => error,
        }
    })
}

/// The exception for a failed operation. What a Python executor raised is raised again as it was.
pub(crate) fn raised(error: Error, tables_nearby: &[String]) -> PyErr {
    match error {
        Error::ExecutorFailed { source } if source.is::<PyErr>() => *source.downcast().expect("it is of that type"),
        error => {
            let raised = exception(error.kind(), Interface::Python.error_with_suggestions(&error, tables_nearby));
            let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let in_python = causes.find_map(|cause| cause.downcast_ref::<PyErr>());
            Python::attach(|py| raised.set_cause(py, in_python.map(|cause| cause.clone_ref(py))));
            raised
        }
    }
}

/// Rows that Arrow libraries take over without a copy.
#[pyclass(frozen)]
pub(crate) struct Rows(pub RecordBatch);

#[pymethods]
impl Rows {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer ignore the requested schema.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}

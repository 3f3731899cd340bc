//! Turns errors into the package's exceptions.

use std::fmt::Display;

use lancepack::{Error, ErrorKind};
use lancepack_core::message::sanitized;
use lancepack_text::{Interface, kind_name};
use pyo3::prelude::*;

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
        error => exception(error.kind(), Interface::Python.error_with_suggestions(&error, tables_nearby)),
    }
}

//! Reads Python's arguments into the library's types. A wrong value is a `UsageError` that names its option.

use std::time::Duration;

use lancepack::ErrorKind;
use lancepack_text::parse;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::failure::exception;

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

//! The native part of the Python package. `python/lancepack/_native.pyi` declares it, and the package wraps it.

mod call;
mod catalog;
mod convert;
mod executor;
mod operations;
mod target;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
#[pyo3(name = "main")]
fn command(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| lancepack_cli::main(args))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    lancepack::silence_panics();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<call::Call>()?;
    module.add_class::<convert::Rows>()?;
    module.add_function(wrap_pyfunction!(convert::size, module)?)?;
    module.add_function(wrap_pyfunction!(convert::duration, module)?)?;
    module.add_function(wrap_pyfunction!(convert::keep_one, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

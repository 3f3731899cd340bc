#![doc = include_str!("../README.md")]

mod error;
pub mod message;
mod panics;
mod version;
mod version_names;
pub mod wire;

pub use error::{Cause, Error, ErrorKind, Result};
pub use panics::{catch_panics, catch_panics_async, panic_message};
pub use version::FileVersion;

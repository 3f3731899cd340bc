#![doc = include_str!("../README.md")]

mod cloud;
mod disk;
mod entry;
mod environment;
mod local_file;
mod location;
mod options;
mod part;
mod run;
mod sink;
mod sort;
mod source;
mod spill;
mod store;
mod traffic;
mod undo;
mod upload;
mod workers;

pub use disk::flush_on_close;
pub use entry::{ETag, Entry};
pub use environment::Environment;
pub use lancepack_core::{Error, Result};
pub use object_store;
pub use options::StoreOptions;
pub use part::Part;
pub use run::{Progress, Run, Traffic, spawn};
pub use sink::Sink;
pub use sort::{Sorted, Sorter};
pub use source::Source;
pub use spill::{SpillDirectory, SpillFile};
pub use store::Store;
pub use undo::UndoLog;
pub use workers::{Reserved, Workers};

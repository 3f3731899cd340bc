#![doc = include_str!("../README.md")]

mod address;
mod catalog;
mod dynamodb;
mod error;
mod id;
mod lock;
mod namespace;
mod record;
mod retry;
mod staged;

pub use address::Address;
pub use catalog::{Catalog, CatalogOptions};
pub use error::{Error, Failure, FailureKind};
pub use id::TableId;
pub use lancepack_table as table;
pub use lock::{CommitLock, HeldLock, LockCommitter};
pub use namespace::{DEREGISTERED_MARKER, Listed, Namespace, NamespaceClient, Operation, Registry};
pub use record::{Record, Recorded};
pub use staged::StagedCommitter;

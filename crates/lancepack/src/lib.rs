#![doc = include_str!("../README.md")]

mod cleanup;
mod commit;
mod compact;
mod engine;
mod error;
mod indices;
mod inspect;
mod maintain;
mod migration;
mod references;
mod report;
mod run;
mod survey;
mod verify;

pub use cleanup::{CleanupOptions, CleanupReport};
pub use engine::{Engine, EngineOptions, Progress};
pub use error::{Error, Result};
pub use inspect::{Health, IndexHealth, SizeBucket};
pub use lancepack_fragment::{
    Ambient, ErrorKind, FileVersion, FragmentId, PathBytes, RowAddress, RowId, Store, StoreOptions, arrow, object_store,
};
pub use lancepack_plan::{HeldBack, Plan, PlanOptions, Reason, Storage, Task, TaskResult};
pub use lancepack_table::{self as table, Keys, Snapshot, Table, Version};
pub use maintain::{Maintenance, TableOutcome};
pub use report::{IndexAction, IndexReport, Report, Stats};
pub use verify::{VerifyOptions, VerifyReport};

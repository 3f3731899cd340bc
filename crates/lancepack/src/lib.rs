#![doc = include_str!("../README.md")]

mod cleanup;
mod commit;
mod compact;
mod context;
mod copy;
mod create_index;
mod database;
mod driver;
mod engine;
mod erase;
mod error;
mod executor;
mod files;
mod index;
mod inspect;
mod maintain;
mod memory;
mod optimize;
mod planning;
mod prefetch;
mod protocol;
mod purge;
mod repair;
mod report;
mod verify;
mod work;

pub use arrow;
pub use cleanup::{CleanupOptions, CleanupReport};
pub use copy::{CopyOptions, CopyReport};
pub use database::{FoundTable, Selection, TableReport};
pub use engine::{Engine, EngineOptions, silence_panics};
pub use erase::{EraseOptions, EraseReport, ErasedReference};
pub use error::{Error, Result};
pub use executor::Executor;
pub use inspect::{
    ColumnSize, DiskPart, DiskUsage, DiskUse, Health, IndexHealth, InspectOptions, SizeBucket, WouldFree,
};
pub use lancepack_catalog::{self as catalog, CatalogOptions, Namespace};
pub use lancepack_core::{ErrorKind, FileVersion};
pub use lancepack_index::{CreateIndexOptions, Recall};
pub use lancepack_plan::{IndexOptions, Plan, PlanOptions, Task, TaskResult, Work, WorkResult};
pub use lancepack_store::{Run, Store, StoreOptions, Traffic, object_store};
pub use lancepack_table::{self as table, Table};
pub use maintain::{MaintainOptions, Maintenance, TableOutcome, TableState};
pub use optimize::{OptimizeOptions, OptimizePlan, OptimizeReport};
pub use purge::{PurgeOptions, PurgeReport};
pub use repair::{RepairOptions, RepairReport};
pub use report::{
    DropIndexReport, IndexAction, IndexPlan, IndexReport, IndexUpdate, IndexingReport, Report, SkipCause, SkippedIndex,
    Stats,
};
pub use verify::{Damage, Finding, TablePart, VerifyOptions, VerifyReport};

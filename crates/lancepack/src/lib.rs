#![doc = include_str!("../README.md")]

mod cleanup;
mod commit;
mod compact;
mod database;
mod engine;
mod error;
mod executor;
mod files;
mod index;
mod index_kinds;
mod inspect;
mod maintain;
mod optimize;
pub mod parse;
mod plan;
mod purge;
mod repair;
mod report;
mod run;
pub mod text;
mod verify;

pub use cleanup::{CleanupOptions, CleanupReport};
pub use database::{FoundTable, Selection};
pub use engine::{Engine, EngineOptions, Progress, silence_panics};
pub use error::{Error, Result};
pub use executor::{Executor, ExecutorReply};
pub use index::{IndexPlan, IndexUpdate, IndexingReport, SkipCause, SkippedIndex};
pub use inspect::{DiskPart, DiskUse, Health, IndexHealth, SizeBucket, WouldFree};
pub use lancepack_fragment::{
    Ambient, Environment, ErrorKind, FileVersion, FragmentId, PathBytes, RowAddress, RowId, Store, StoreOptions, arrow,
    object_store,
};
pub use lancepack_plan::{
    BudgetMode, Clustering, Fold, HeldBack, IndexOptions, KeepOne, ModelWork, Plan, PlanOptions, Reason, RunPlace,
    Scope, SegmentResult, SegmentTask, Storage, Task, TaskResult,
};
pub use lancepack_table::{self as table, Conflict, Keys, Snapshot, Table, Version};
pub use maintain::{Failure, Maintenance, TableOutcome, TableState};
pub use optimize::{OptimizeOptions, OptimizePlan, OptimizeReport};
pub use purge::{PurgeOptions, PurgeReport};
pub use repair::{RepairOptions, RepairReport};
pub use report::{IndexAction, IndexReport, Report, Stats};
pub use verify::{Damage, Finding, TablePart, VerifyOptions, VerifyReport};

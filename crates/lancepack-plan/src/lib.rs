#![doc = include_str!("../README.md")]

mod auto_cleanup;
mod choose;
mod disk;
mod error;
mod options;
mod plan;
mod planner;
mod retention;
mod runs;
mod segment_task;
mod segments;
mod stamps;
mod survey;
mod task;
mod task_file;
mod tiers;
mod work;

pub use auto_cleanup::AutoCleanup;
pub use error::{Error, Result};
pub use lancepack_fragment as fragment;
pub use lancepack_table as table;
pub use options::{BudgetMode, CompactionMode, PlanOptions, Scope, Storage};
pub use plan::{Fold, HeldBack, Pinned, Plan};
pub use planner::{plan, plan_in_tiers, plan_purge};
pub use retention::{KeepOne, Retention};
pub use runs::Clustering;
pub use segment_task::{ModelWork, SegmentResult, SegmentTask};
pub use segments::{IndexOptions, IndexSurvey, plan_new_index, plan_segments};
pub use stamps::{RunPlace, Stamps};
pub use survey::{ManagedBlobs, Measured, Survey};
pub use task::{Output, Reason, Task, TaskResult};
pub use work::{Outcome, Work, WorkResult};

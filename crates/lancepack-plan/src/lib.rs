#![doc = include_str!("../README.md")]

mod choose;
mod error;
mod options;
mod plan;
mod planner;
mod retention;
mod survey;
mod task;

pub use error::{Error, Result};
pub use lancepack_fragment as fragment;
pub use lancepack_table as table;
pub use options::{PlanOptions, Storage};
pub use plan::{HeldBack, Plan};
pub use planner::plan;
pub use retention::Retention;
pub use survey::{Measured, Survey};
pub use task::{Output, Reason, Task, TaskResult};

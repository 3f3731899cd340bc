//! The units of work that plans consist of, and their results. Work only writes new files, and commits nothing.

use lancepack_fragment::PathBytes;
use lancepack_table::{DataFile, Version};
use serde::{Deserialize, Serialize};

use crate::task_file::{Format, from_file, to_file};
use crate::{Fold, Result, SegmentResult, SegmentTask, Task, TaskResult};

/// One unit of work. It can run in any process that reaches the table, and holds no credentials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Writes the live rows of some fragments to new fragments.
    Rewrite(Box<Task>),
    /// Writes some of a fragment's data files as one file.
    Fold(Fold),
    /// Writes one index segment.
    Segment(SegmentTask),
}

/// What a unit of [`Work`] wrote.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkResult {
    /// How the work ended.
    pub outcome: Outcome,
    /// The path of each new file, from the table's directory. The files are removed if the work is not committed.
    pub files: Vec<String>,
}

/// How a unit of [`Work`] ended. The last two are failures that the driver can work around, so they travel as values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The result of a rewrite.
    Rewritten(Box<TaskResult>),
    /// The result of a fold: the new file, and how many bytes took each path through the rewriter.
    Folded(DataFile, PathBytes),
    /// The result of a segment's build.
    Segment(SegmentResult),
    /// A file that the work reads is damaged.
    Damaged {
        /// The file's absolute name.
        file: String,
        /// What is wrong with the file, unless it is missing.
        problem: Option<String>,
    },
    /// The version that the work was planned on is no longer there.
    VersionGone,
}

impl Work {
    /// The table's path or URI, the version that the work was planned on, and a hash of that version's manifest.
    pub fn planned_on(&self) -> (&str, Version, &str) {
        match self {
            Self::Rewrite(task) => (&task.table, task.version, &task.fingerprint),
            Self::Fold(fold) => (&fold.table, fold.version, &fold.fingerprint),
            Self::Segment(task) => (&task.table, task.version, &task.fingerprint),
        }
    }

    /// The task, if this is a rewrite.
    pub fn as_rewrite(&self) -> Option<&Task> {
        if let Self::Rewrite(task) = self { Some(task) } else { None }
    }

    /// The size of the files that the work reads from.
    pub fn source_bytes(&self) -> u64 {
        match self {
            Self::Rewrite(task) => task.source_bytes,
            Self::Fold(fold) => fold.source_bytes,
            Self::Segment(task) => task.source_bytes,
        }
    }

    /// How far the work advances a progress bar. A rewrite passes over deleted rows without counting them.
    pub fn progress_bytes(&self) -> u64 {
        self.as_rewrite().map_or(self.source_bytes(), |task| task.live_bytes)
    }

    /// How many rows the work sorts.
    pub fn sorted_rows(&self) -> u64 {
        self.as_rewrite().map_or(0, Task::sorted_rows)
    }

    /// The work as text, to be sent to a worker.
    pub fn to_json(&self) -> String {
        to_file(&Envelope { content: self }, "work", Format::NEWEST)
    }

    /// Parses what [`to_json`](Self::to_json) gave. Fails if the text is damaged, or comes from a later release.
    pub fn from_json(json: &str) -> Result<Self> {
        from_file(json.as_bytes(), "work", "the work").map(|Envelope { content }| content)
    }
}

impl WorkResult {
    /// The result as text, to be sent back to the driver.
    pub fn to_json(&self) -> String {
        to_file(self, "work_result", Format::NEWEST)
    }

    /// Parses what [`to_json`](Self::to_json) gave. Fails if the text is damaged, or comes from a later release.
    pub fn from_json(json: &str) -> Result<Self> {
        from_file(json.as_bytes(), "work_result", "a worker's result")
    }
}

/// Keeps the name of an enum's variant apart from the keys that name the format.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    content: T,
}

impl From<Task> for Work {
    fn from(task: Task) -> Self {
        Self::Rewrite(Box::new(task))
    }
}

//! Tasks and their results, as values and as files.

use std::hash::Hasher;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancepack_core::FileVersion;
use lancepack_fragment::PathBytes;
use lancepack_rows::{DeletionFormat, DeletionVector, FragmentId, Permutation};
use lancepack_table::{DataFile, Metadata, Version};
use serde::{Deserialize, Serialize};

use crate::task_file::{Format, bad_file, fingerprint, from_file, to_file};
use crate::{PlanOptions, Result, RunPlace, Stamps};

/// Why a group was chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Neighbours that are not full merge.
    #[display("small fragments")]
    SmallFragments,
    /// Too many rows are deleted, or they have too many of the bytes.
    #[display("deleted rows")]
    Deletions,
    /// Too many bytes belong to dropped columns.
    #[display("dropped columns")]
    DroppedColumns,
    /// Too many bytes are dead in the files of managed blobs, so the live blobs are copied out of those.
    #[display("dead blobs")]
    DeadBlobs,
    /// Files are in another version than the target.
    #[display("migration")]
    Migration,
    /// Every fragment was asked for.
    #[display("forced")]
    Forced,
    /// Rows are not in the order that was asked for.
    #[display("unsorted rows")]
    Unsorted,
    /// Sorted runs of similar sizes merge.
    #[display("sorted runs to merge")]
    SortedRuns,
    /// Files may hold bytes of rows or values that are gone.
    #[display("purge")]
    Purge,
}

/// One group of fragments to rewrite. It holds no credentials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The table's absolute path or URI.
    pub table: String,
    /// The table's name in its catalogue, if it has one. A worker that ignores this does the same work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The version to read.
    pub version: Version,
    /// A hash of that version's manifest.
    pub fingerprint: String,
    /// The plan's options, which the commit follows too.
    pub options: PlanOptions,
    /// The file version to write, if the task is a part of a migration.
    pub migration: Option<FileVersion>,
    /// The fragments to read, in order.
    pub fragments: Vec<FragmentId>,
    /// The rows of each fragment to write.
    pub output_rows: Vec<u32>,
    /// Where the first new row is in a sorted run, if the new fragments are a part of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<RunPlace>,
    /// Whether the rows have to be put in that run's order. Otherwise they keep the order that they have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sorts: bool,
    /// The reason, for a person to read.
    pub reasons: Vec<Reason>,
    /// The size of the fragments.
    pub source_bytes: u64,
    /// About how many of the source bytes are kept.
    pub live_bytes: u64,
}

/// A fragment that a task wrote. It gets its id at the commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// How many rows the fragment has.
    pub rows: u32,
    /// The fragment's data files.
    pub files: Vec<DataFile>,
}

/// What a task wrote. The table does not change before this is committed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task.
    pub task: Task,
    /// The new fragments, in order.
    pub outputs: Vec<Output>,
    /// How many bytes took each path.
    pub paths: PathBytes,
    /// The row map: for each old fragment, the rows that were left out, as a Roaring bitmap in base64.
    dropped: Vec<String>,
    /// The rest of the row map of a sort: the bytes of its [`Permutation`], in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    permutation: Option<String>,
    /// The permutation, while the result is still in the process that sorted. It may be in a spill file, and not in
    /// memory.
    #[serde(skip)]
    local_permutation: Option<Permutation>,
    /// A hash of the fields that decide where rows and columns go.
    checksum: String,
}

impl Task {
    /// Whether `table` is the very version that this task was planned on.
    pub fn reads(&self, table: &Metadata) -> bool {
        self.version == table.version() && self.fingerprint == fingerprint(table)
    }

    /// The stamps for the name of the data file that follows `rows_before` of the task's new rows.
    pub fn stamps_after(&self, rows_before: u64) -> Stamps {
        let advanced = |place: RunPlace| RunPlace { rank: place.rank.saturating_add(rows_before), ..place };
        Stamps { is_purged: self.reasons.contains(&Reason::Purge), place: self.place.clone().map(advanced) }
    }

    /// How many rows the task sorts.
    pub fn sorted_rows(&self) -> u64 {
        self.output_rows.iter().filter(|_| self.sorts).copied().map(u64::from).sum()
    }

    /// The content of a task file.
    pub fn to_json(&self) -> String {
        to_file(self, "task", self.format())
    }

    fn format(&self) -> Format {
        match self.place.is_some() || self.options.order_keys().is_some() {
            _ if self.options.reencodes() || self.reasons.contains(&Reason::DeadBlobs) => Format::WithCopyRules,
            true => Format::WithOrder,
            false => Format::Plain,
        }
    }

    /// Parses a task file. `file` names it in errors.
    pub fn from_json(json: &[u8], file: &str) -> Result<Self> {
        from_file(json, "task", file)
    }
}

impl TaskResult {
    /// The result of `task`, which left the rows `dropped` out of each of its fragments. With a `permutation`, the
    /// result must be made [portable](Self::into_portable) before it is stored or sent.
    pub fn new(
        task: Task,
        dropped: &[DeletionVector],
        outputs: Vec<Output>,
        paths: PathBytes,
        permutation: Option<Permutation>,
    ) -> Self {
        let encode = |rows: &DeletionVector| {
            if rows.count() == 0 { String::new() } else { BASE64_STANDARD.encode(rows.encode()) }
        };
        let mut result = Self {
            task,
            outputs,
            paths,
            dropped: dropped.iter().map(encode).collect(),
            permutation: None,
            local_permutation: permutation,
            checksum: String::new(),
        };
        result.checksum = result.digest();
        result
    }

    /// Reads the permutation of a sort into the result itself. Fails if the spill file cannot be read.
    pub fn into_portable(mut self) -> lancepack_core::Result<Self> {
        if let Some(permutation) = self.local_permutation.take() {
            self.permutation = Some(BASE64_STANDARD.encode(permutation.to_bytes()?));
            self.checksum = self.digest();
        }
        Ok(self)
    }

    fn digest(&self) -> String {
        let mut hasher = twox_hash::XxHash64::with_seed(0);
        self.task.fragments.iter().for_each(|id| hasher.write(&id.0.to_le_bytes()));
        self.dropped.iter().for_each(|rows| hasher.write(format!("{rows},").as_bytes()));
        for file in self.outputs.iter().flat_map(|output| &output.files) {
            hasher.write(format!("{},{},", file.path, file.version).as_bytes());
            file.field_ids.iter().for_each(|id| hasher.write(&id.to_le_bytes()));
        }
        self.permutation.iter().for_each(|permutation| hasher.write(permutation.as_bytes()));
        format!("{:016x}", hasher.finish())
    }

    fn check(&self, file: &str) -> Result<()> {
        match self.checksum == self.digest() && self.dropped.len() == self.task.fragments.len() {
            true => Ok(()),
            false => Err(bad_file(file, "result", "its checksum does not match")),
        }
    }

    /// Each old fragment, with the rows that are in no new one.
    pub fn dropped_rows(&self) -> Result<Vec<(FragmentId, DeletionVector)>> {
        let name = format!("the result for version {}", self.task.version);
        self.check(&name)?;
        let decode = |text: &String| match BASE64_STANDARD.decode(text).ok()? {
            bytes if bytes.is_empty() => Some(DeletionVector::default()),
            bytes => DeletionVector::decode(&bytes, DeletionFormat::Roaring, u32::MAX, &name).ok(),
        };
        let pairs = self.task.fragments.iter().zip(&self.dropped).map(|(id, text)| Some((*id, decode(text)?)));
        pairs.collect::<Option<_>>().ok_or_else(|| bad_file(&name, "result", "its row map is broken"))
    }

    /// The order that the task gave to the rows, if it sorts.
    pub fn permutation(&self) -> Result<Option<Permutation>> {
        let name = format!("the result for version {}", self.task.version);
        self.check(&name)?;
        let decode = |text: &String| Permutation::from_bytes(BASE64_STANDARD.decode(text).ok()?);
        match self.permutation.as_ref().map(decode).or(self.local_permutation.clone().map(Some)) {
            Some(Some(permutation)) if self.task.sorts => Ok(Some(permutation)),
            None if !self.task.sorts => Ok(None),
            _ => Err(bad_file(&name, "result", "its row map is broken")),
        }
    }

    /// The content of a result file.
    pub fn to_json(&self) -> String {
        to_file(self, "result", self.task.format())
    }

    /// Parses a result file. `file` names it in errors.
    pub fn from_json(json: &[u8], file: &str) -> Result<Self> {
        let result: Self = from_file(json, "result", file)?;
        result.check(file).map(|()| result)
    }
}

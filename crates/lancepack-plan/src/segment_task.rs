//! The build of one index segment as a task, and its result.

use base64::prelude::{BASE64_STANDARD, Engine};
use lancepack_rows::FragmentId;
use lancepack_table::{Fragment, IndexFiles, IndexSegment, Metadata, MovedRows, Version};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Result;
use crate::task_file::{bad_file, fingerprint};

/// What a build may do to the centroids and the quantizer of a vector index.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelWork {
    /// The centroids and the quantizer stay.
    #[default]
    Keep,
    /// The model is trained afresh if the sizes of the partitions call for it.
    Rebalance,
    /// The centroids and the quantizer are trained afresh.
    Retrain,
    /// The model is trained afresh, since it may hold deleted vectors. No entry of any type of index is carried over.
    Purge,
}

/// One segment to write, which may add rows, merge others and follow a rewrite. It holds no credentials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SegmentTask {
    /// The table's absolute path or URI.
    pub table: String,
    /// The version to read.
    pub version: Version,
    /// A hash of that version's manifest.
    pub fingerprint: String,
    /// The name of the index.
    pub index: String,
    /// The segment whose settings the new one takes. If it is also replaced, its entries are carried over.
    pub template: Uuid,
    /// The segments that the new one takes the place of.
    pub replaces: Vec<Uuid>,
    /// The fragments to read and index: the new ones, and those of the replaced segments other than the template.
    pub fragments: Vec<FragmentId>,
    /// What may become of a vector index's model.
    pub model: ModelWork,
    /// How many live rows the new segment covers.
    pub rows: u64,
    /// How many of the covered rows were in no segment before.
    pub new_rows: u64,
    /// The size of the fragments to read, of which only the indexed column is read.
    pub source_bytes: u64,
    /// The groups of the rewrite that the segment is committed with, each in base64.
    moves: Vec<String>,
    /// The share of dead entries above which a rewrite shrinks a segment that stores stable row ids.
    pub threshold: f64,
    /// The template in base64, if it belongs to an index that is being created, and so is not in the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    draft: Option<String>,
}

impl SegmentTask {
    /// A task for one segment in place of `replaced`, with the fragments `added` besides.
    ///
    /// `template` is one of the replaced segments, or if there are none, another of the index.
    pub fn new(table: &Metadata, template: &IndexSegment, replaced: &[&IndexSegment], added: &RoaringBitmap) -> Self {
        let is_added = |fragment: &&Fragment| added.contains(fragment.id().0);
        let is_read = |fragment: &&Fragment| {
            is_added(fragment)
                || replaced.iter().any(|segment| segment.uuid() != template.uuid() && segment.covers(fragment.id()))
        };
        let read = || table.fragments().iter().filter(is_read);
        let new_rows: u64 =
            table.fragments().iter().filter(is_added).map(|fragment| u64::from(fragment.live_rows())).sum();
        Self {
            table: table.uri().to_owned(),
            version: table.version(),
            fingerprint: fingerprint(table),
            index: template.name().to_owned(),
            template: template.uuid(),
            replaces: replaced.iter().map(|segment| segment.uuid()).collect(),
            fragments: read().map(Fragment::id).collect(),
            model: ModelWork::Keep,
            rows: new_rows + replaced.iter().map(|segment| table.live_rows_under(segment)).sum::<u64>(),
            new_rows,
            source_bytes: read().filter_map(Fragment::size_bytes).fold(0, u64::saturating_add),
            moves: Vec::new(),
            threshold: 0.0,
            draft: None,
        }
    }

    /// A task for one segment in place of all of an index's `segments`, which is built from the rows that they cover.
    pub fn purging(table: &Metadata, segments: &[&IndexSegment]) -> Self {
        let covered = segments.iter().fold(RoaringBitmap::new(), |all, segment| all | segment.coverage());
        let task = Self::new(table, segments[0], segments, &covered);
        Self { model: ModelWork::Purge, rows: task.new_rows, new_rows: 0, ..task }
    }

    /// Whether the template's entries are carried over.
    pub fn keeps_entries(&self) -> bool {
        self.replaces.contains(&self.template) && self.model != ModelWork::Purge
    }

    /// The fragments of `table`, the version that was planned on, that the new segment covers before any rewrite.
    pub fn coverage(&self, table: &Metadata) -> RoaringBitmap {
        let template =
            table.segments().iter().filter(|segment| segment.uuid() == self.template && self.keeps_entries());
        let kept = template.flat_map(IndexSegment::coverage).map(FragmentId).filter(|&id| table.fragment(id).is_some());
        kept.chain(self.fragments.iter().copied()).map(|id| id.0).collect()
    }

    /// This task, for a template that is not in the table. `draft` tells the worker all about that template.
    #[must_use]
    pub fn with_draft(self, draft: &[u8]) -> Self {
        Self { draft: Some(BASE64_STANDARD.encode(draft)), ..self }
    }

    /// The bytes that [`with_draft`](Self::with_draft) was given.
    pub fn draft(&self) -> Result<Option<Vec<u8>>> {
        let decoded = self.draft.as_ref().map(|text| BASE64_STANDARD.decode(text)).transpose();
        decoded.map_err(|error| bad_file(&format!("the task for index {:?}", self.index), "task", error))
    }

    /// Attaches the rewrite that the segment is committed with, for a worker in another process.
    pub fn set_moves<'a>(&mut self, groups: impl IntoIterator<Item = &'a MovedRows>) -> lancepack_table::Result<()> {
        let encoded = groups.into_iter().map(|group| group.encode().map(|bytes| BASE64_STANDARD.encode(bytes)));
        self.moves = encoded.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// The groups that [`set_moves`](Self::set_moves) was given.
    pub fn moves(&self) -> Result<Vec<MovedRows>> {
        let name = format!("the task for index {:?}", self.index);
        let decode = |text: &String| MovedRows::decode(&BASE64_STANDARD.decode(text).ok()?, &name).ok();
        let groups: Option<_> = self.moves.iter().map(decode).collect();
        groups.ok_or_else(|| bad_file(&name, "task", "its row map is broken"))
    }
}

/// How a [`SegmentTask`] ended. The table does not change before its files are committed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum SegmentResult {
    /// The task wrote these files.
    Written(IndexFiles),
    /// The old files follow the rewrite as they are, since they store stable row ids.
    Kept,
    /// The rows showed that we cannot add them to this index.
    Unsupported {
        /// The reason, for a person to read.
        reason: String,
    },
    /// There are too few vectors to train on.
    TooFewVectors {
        /// How many vectors the training needs.
        needed: u64,
    },
}

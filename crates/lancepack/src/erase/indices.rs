//! Builds indices again from the rows that stay, as a purge does. Versions that share an index share the new one.

use std::collections::{BTreeMap, HashMap};

use lancepack_index::BlankSegment;
use lancepack_plan::{Outcome, SegmentResult, SegmentTask, Work};
use lancepack_rows::{DeletionVector, FragmentId};
use lancepack_store::UndoLog;
use lancepack_table::{Fragment, IndexFiles, IndexSegment, Mend, NewSegment, Snapshot};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::outputs::Outputs;
use super::traces::Reference;
use crate::context::Context;
use crate::work::{Finished, run_all};
use crate::{Error, Result};

/// All that a new index depends on, apart from which rows are deleted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Rebuild {
    branch: String,
    segments: Vec<Uuid>,
    /// Each covered fragment, and those of its files that have the indexed column.
    fragments: Vec<(FragmentId, Vec<String>)>,
}

impl Rebuild {
    pub(super) fn of(snapshot: &Snapshot, name: &str) -> Self {
        let segments = segments_of(snapshot, name);
        let fields = segments.first().map(|first| first.fields_read_in(snapshot.schema())).unwrap_or_default();
        let files = |fragment: &Fragment| {
            let own = fragment.files().filter(|file| file.field_ids.iter().any(|id| fields.contains(id)));
            (fragment.id(), own.map(|file| file.path).collect())
        };
        let covered =
            snapshot.fragments().iter().filter(|each| segments.iter().any(|segment| segment.covers(each.id())));
        Self {
            branch: snapshot.table().store().name(),
            segments: segments.iter().map(|segment| segment.uuid()).collect(),
            fragments: covered.map(files).collect(),
        }
    }
}

fn segments_of<'a>(snapshot: &'a Snapshot, name: &str) -> Vec<&'a IndexSegment> {
    snapshot.segments().iter().filter(|segment| segment.name() == name).collect()
}

#[derive(Clone)]
enum Built {
    Segment(Box<NewSegment>),
    /// A vector index with too few rows left to be trained on.
    Untrained(IndexFiles, Option<(String, Vec<u8>)>),
}

/// The indices that have been built, each with the rows that it leaves out.
#[derive(Default)]
pub(super) struct Indices(HashMap<Rebuild, (Built, BTreeMap<FragmentId, RoaringBitmap>)>);

impl Indices {
    /// Makes `mend` give `reference` the index `name` without traces, and returns the new segment's UUID. `all` are the
    /// references that may share it.
    pub(super) async fn replace(
        &mut self,
        context: &Context,
        (reference, all): (&Reference, &[Reference]),
        name: &str,
        (mend, outputs): (&mut Mend, &mut Outputs),
    ) -> Result<Uuid> {
        let snapshot = &reference.snapshot;
        let rebuild = Rebuild::of(snapshot, name);
        let mut left_out = dead_rows(reference, &rebuild).await?;
        // A restore may have brought back rows that the index was built without.
        let fits =
            |(_, old): &(Built, BTreeMap<_, RoaringBitmap>)| old.iter().all(|(id, rows)| rows.is_subset(&left_out[id]));
        if !self.0.get(&rebuild).is_some_and(fits) {
            for other in Vec::from_iter(all.iter().filter(|other| Rebuild::of(&other.snapshot, name) == rebuild)) {
                let theirs = dead_rows(other, &rebuild).await?;
                left_out.iter_mut().for_each(|(id, rows)| *rows &= &theirs[id]);
            }
            // A row may have been given the key in one version alone. No index may keep it, so then none is shared.
            let erased =
                reference.traces.fragments.iter().map(|each| (snapshot.fragments()[each.position].id(), &each.rows));
            erased.for_each(|(id, rows)| left_out.get_mut(&id).into_iter().for_each(|own| *own |= rows));
            let deleted = left_out.iter().map(|(id, rows)| (*id, DeletionVector::from(rows.clone())));
            let built = build(context, &snapshot.with_deletions(deleted.collect()), name, outputs).await?;
            self.0.insert(rebuild.clone(), (built, left_out));
        }
        let uuid = match &self.0[&rebuild].0 {
            Built::Segment(new) => {
                mend.replace_segments(new);
                new.files.uuid
            }
            Built::Untrained(files, details) => {
                mend.empty_segment(rebuild.segments[0], files, details.clone());
                rebuild.segments[1..].iter().for_each(|&other| mend.remove_segment(other));
                files.uuid
            }
        };
        outputs.note_use(&uuid.to_string());
        Ok(uuid)
    }
}

/// The rows of each covered fragment that a reference has deleted, or is about to erase.
async fn dead_rows(reference: &Reference, rebuild: &Rebuild) -> Result<BTreeMap<FragmentId, RoaringBitmap>> {
    let (Reference { snapshot, traces, .. }, mut dead) = (reference, BTreeMap::new());
    for (id, _) in &rebuild.fragments {
        let fragment = snapshot.fragment(*id).expect("the rebuild has this version's fragments");
        dead.insert(*id, snapshot.deletions(fragment).await?.offsets().clone());
    }
    for erased in &traces.fragments {
        dead.entry(snapshot.fragments()[erased.position].id()).and_modify(|rows| *rows |= &erased.rows);
    }
    Ok(dead)
}

/// The deletions of `view` are only in this process's memory, so no other process could do this.
async fn build(context: &Context, view: &Snapshot, name: &str, outputs: &mut Outputs) -> Result<Built> {
    let segments = segments_of(view, name);
    let task = SegmentTask::purging(view, &segments);
    let work = vec![Work::Segment(task.clone())];
    let Finished { outcome, files, .. } =
        run_all(&context.locally(), "indexing", view, work, Vec::new()).await?.remove(0);
    match outcome {
        Outcome::Segment(SegmentResult::Written(written)) => {
            outputs.add(&written.uuid.to_string(), files);
            outputs.bytes += written.files.iter().map(|(_, size)| size).sum::<u64>();
            let (template, coverage) = (segments[0].clone(), task.coverage(view));
            Ok(Built::Segment(Box::new(NewSegment { template, files: written, coverage, replaces: task.replaces })))
        }
        Outcome::Segment(SegmentResult::TooFewVectors { .. }) => {
            let (blank, files) = (BlankSegment::like(view, segments[0]).await?, UndoLog::new(view.table().store()));
            let written = blank.write(view, files.store(), &context.workers).await?;
            outputs.add(&written.uuid.to_string(), files);
            Ok(Built::Untrained(written, blank.details()))
        }
        Outcome::Segment(SegmentResult::Unsupported { reason }) => {
            let reason = format!("the index {name:?} of version {} cannot be built again: {reason}", view.version());
            Err(Error::CannotErase { reason })
        }
        _ => Err(Error::wrong_result(view)),
    }
}

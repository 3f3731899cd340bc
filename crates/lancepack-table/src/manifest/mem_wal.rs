//! The state of a MemWAL, Lance's write-ahead log, which a manifest keeps as an index without a column.
//!
//! The state says how far each index has caught up with the log, and Lance trims the log by that. An index without such
//! an entry counts as not caught up, and Lance's next commit gives it one again if it covers every row.

use std::collections::HashSet;

use lancepack_core::messages;
use lancepack_core::wire::WithUnknownFields;
use prost::Message;
use roaring::RoaringBitmap;
use twox_hash::XxHash3_128;

use super::{DraftManifest, Fragment, IndexFiles, IndexSegment, proto};
use crate::{Error, Result};

const NAME: &str = "__lance_mem_wal";

messages! {
    struct State {
        /// The indices that the log's writers keep up in memory. They fail if one is missing.
        8 => maintained_indices: Vec<String> = [string, repeated],
        9 => merged: Vec<Generation> = [message, repeated],
        10 => catch_up: Vec<WithUnknownFields<CatchUp>> = [message, repeated],
    }
    /// The last part of a shard's log whose rows are in the table.
    pub(crate) struct Generation {
        1 => shard: Option<proto::Uuid> = [message, optional],
        2 => number: u64 = [uint64],
    }
    struct CatchUp {
        1 => index: String = [string],
    }
}

/// The `fragments` that the index `name` covers, and their live rows.
fn covered(segments: &[IndexSegment], name: &str, fragments: &[Fragment]) -> (RoaringBitmap, u64) {
    let own = Vec::from_iter(segments.iter().filter(|segment| segment.name() == name));
    let covered = || fragments.iter().filter(|fragment| own.iter().any(|segment| segment.covers(fragment.id())));
    (covered().map(|fragment| fragment.id().0).collect(), covered().map(|each| u64::from(each.live_rows())).sum())
}

impl DraftManifest {
    fn mem_wal(&self) -> Result<Option<WithUnknownFields<State>>> {
        let decode =
            |segment: &IndexSegment| Message::decode(segment.details()).map_err(|error| Error::damaged(NAME, error));
        self.segments.iter().find(|segment| segment.name() == NAME).map(decode).transpose()
    }

    /// Lance caches the state by its UUID, so each state gets another one.
    fn set_mem_wal(&mut self, state: &WithUnknownFields<State>) {
        let Some(segment) = self.segments.iter_mut().find(|segment| segment.name() == NAME) else { return };
        let bytes = state.encode_to_vec();
        let hash = XxHash3_128::oneshot(&[segment.uuid().as_bytes(), &bytes[..]].concat());
        segment
            .set_files(&IndexFiles::new(uuid::Builder::from_random_bytes(hash.to_le_bytes()).into_uuid(), Vec::new()));
        segment.record.details.iter_mut().for_each(|details| details.value = bytes.clone().into());
    }

    /// Whether the writers of the table's MemWAL need the index `name`.
    pub(crate) fn mem_wal_needs(&self, name: &str) -> Result<bool> {
        Ok(self.mem_wal()?.is_some_and(|state| state.maintained_indices.iter().any(|needed| needed == name)))
    }

    /// Takes back what the state says of each index that has lost rows since it had these `segments` and `fragments`.
    pub(crate) fn withdraw_catch_up(&mut self, segments: &[IndexSegment], fragments: &[Fragment]) -> Result<()> {
        let Some(mut state) = self.mem_wal()? else { return Ok(()) };
        let names: HashSet<&str> = self.segments.iter().map(IndexSegment::name).collect();
        let entries = state.catch_up.len();
        state.catch_up.retain(|entry| {
            let (now, rows) = covered(&self.segments, &entry.index, &self.fragments);
            let keeps_its_fragments = covered(segments, &entry.index, &self.fragments).0.is_subset(&now);
            names.contains(&*entry.index) && keeps_its_fragments && rows >= covered(segments, &entry.index, fragments).1
        });
        if state.catch_up.len() < entries {
            self.set_mem_wal(&state);
        }
        Ok(())
    }

    /// Records that the table has the rows of the log up to these generations. Returns false if it has no MemWAL.
    pub(crate) fn record_merged(&mut self, generations: Vec<Generation>) -> Result<bool> {
        let Some(mut state) = self.mem_wal()? else { return Ok(false) };
        for generation in generations {
            match state.merged.iter_mut().find(|old| old.shard == generation.shard) {
                Some(old) => old.number = old.number.max(generation.number),
                None => state.merged.push(generation),
            }
        }
        self.set_mem_wal(&state);
        Ok(true)
    }
}

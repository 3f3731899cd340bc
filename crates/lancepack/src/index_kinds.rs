//! Works out each index segment's kind once in a run, since that may mean opening its files.

use std::collections::HashMap;
use std::sync::Mutex;

use lancepack_index::IndexKind;
use lancepack_table::{IndexSegment, Snapshot};
use uuid::Uuid;

use crate::Result;

/// The kinds of the segments that one run has looked at. A segment's files never change, so neither does its kind.
#[derive(Default)]
pub(crate) struct IndexKinds(Mutex<HashMap<Uuid, IndexKind>>);

impl IndexKinds {
    pub(crate) async fn of(&self, snapshot: &Snapshot, segment: &IndexSegment) -> Result<IndexKind> {
        let known = || self.0.lock().expect("nothing panics under the lock");
        if let Some(kind) = known().get(&segment.uuid()) {
            return Ok(kind.clone());
        }
        let kind = IndexKind::of(snapshot, segment).await?;
        known().insert(segment.uuid(), kind.clone());
        Ok(kind)
    }
}

//! Works out each index segment's kind once in a run, since that may mean opening its files.

use std::collections::HashMap;
use std::sync::Mutex;

use lancepack_index::IndexKind;
use lancepack_table::{IndexSegment, Snapshot};
use uuid::Uuid;

use crate::{Damage, Error, Result};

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

    /// Whether this run has found the segment's index damaged, and passes over it.
    pub(crate) fn is_damaged(&self, segment: &IndexSegment) -> bool {
        let known = self.0.lock().expect("nothing panics under the lock");
        known.get(&segment.uuid()).is_some_and(|kind| kind.name() == IndexKind::damaged().name())
    }

    /// Runs `work` on the latest version. If that meets a damaged index, it runs again without that index, as it would
    /// beside one that cannot be remapped. The damage is then the error, once the other indices have their new rows.
    pub(crate) async fn passing_over_damage<T, F: Future<Output = Result<T>>>(
        &self,
        mut latest: Snapshot,
        work: impl Fn(Snapshot) -> F,
    ) -> Result<T> {
        let mut damaged = Vec::new();
        let mut first_cause = None;
        loop {
            let error = match (work(latest.clone()).await, first_cause.clone()) {
                (Ok(_), Some(cause)) => return Err(Error::IndicesDamaged { names: damaged, cause }),
                (Ok(done), None) => return Ok(done),
                (Err(error), _) => error,
            };
            let Some(Damage::Missing { file } | Damage::Corrupt { file, .. }) = Damage::of(&error) else {
                return Err(error);
            };
            latest = latest.refreshed().await?;
            let owner =
                latest.segments().iter().find(|each| !each.is_system() && file.contains(&each.uuid().to_string()));
            let Some(name) = owner.map(|each| each.name().to_owned()).filter(|name| !damaged.contains(name)) else {
                return Err(error);
            };
            let segments = latest.segments().iter().filter(|each| each.name() == name);
            self.0
                .lock()
                .expect("nothing panics under the lock")
                .extend(segments.map(|each| (each.uuid(), IndexKind::damaged())));
            damaged.push(name);
            first_cause.get_or_insert(error.to_string());
        }
    }
}

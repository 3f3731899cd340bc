//! Makes sure that work fits on a local disk before it starts, since a disk that fills up stops other writers too.
//!
//! Work only adds files, and the old ones go when their versions expire. So work that does not fit is done in parts
//! only if a cleanup can free the old files after each part. Otherwise it is refused.

use super::{Driver, Round};
use crate::{Error, Result};

/// The estimate of what work writes may be too low by one part in this many.
const MARGIN: u64 = 16;

impl Driver<'_> {
    /// Frees what has expired if the round does not fit, and shortens the round if it still does not. Returns how many
    /// bytes a shortened round writes. `last_part_bytes` is what this returned for the round before.
    pub(super) async fn make_room(&self, round: &mut Round, last_part_bytes: Option<u64>) -> Result<Option<u64>> {
        if self.check_fits(round).is_ok() {
            return Ok(None);
        }
        let Some(reclaimer) = self.reclaimer else { return self.check_fits(round).map(|()| None) };
        let freed_bytes = reclaimer.reclaim(self.context, self.latest.table()).await?;
        let Err(refusal @ Error::NoRoom { free_bytes, .. }) = self.check_fits(round) else { return Ok(None) };
        // A tag or a branch may keep the files that the last part has replaced.
        let frees =
            last_part_bytes.is_none_or(|bytes| freed_bytes >= bytes / 2) && reclaimer.frees_at_once(&self.latest)?;
        let Some(plan) = round.compaction.take_if(|plan| frees && plan.migration.is_none()) else {
            return Err(refusal);
        };
        let part = plan.shortened(&self.latest, free_bytes / 2);
        let part_bytes = part.bytes_to_write;
        tracing::info!(free_bytes, part_bytes, "doing a part, for lack of room");
        round.compaction = Some(part);
        self.check_fits(round).map(|()| Some(part_bytes))
    }

    fn check_fits(&self, Round { compaction, segments, .. }: &Round) -> Result<()> {
        let table = &self.latest;
        // Only the entries that a segment takes over are sure to need room. The size of its new ones is a guess.
        let segment_bytes = segments.iter().map(|task| task.bytes_to_write(table).min(task.bytes_to_free(table)));
        let bytes = segment_bytes.chain(compaction.iter().map(|plan| plan.bytes_to_write)).fold(0, u64::saturating_add);
        let needed_bytes = bytes.saturating_add(bytes / MARGIN);
        match table.table().store().free_bytes().filter(|&free_bytes| free_bytes < needed_bytes) {
            Some(free_bytes) => Err(Error::NoRoom { table: table.name().to_owned(), needed_bytes, free_bytes }),
            None => Ok(()),
        }
    }
}

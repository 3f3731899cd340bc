//! Plans the repair of indices: works out coverage that cannot be trusted, and replaces damaged segments.

use std::collections::{BTreeMap, HashMap, HashSet};

use lancepack_core::ErrorKind;
use lancepack_index::{BlankSegment, IndexKind, SegmentReader, StopWords};
use lancepack_rows::RowAddress;
use lancepack_table::{IndexSegment, Snapshot};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::content::ContentRepair;
use crate::error::refusal_reason;
use crate::files::unless_removed;
use crate::verify::Findings;
use crate::{Result, TablePart};

impl ContentRepair {
    pub(super) async fn plan_indices(&mut self) -> Result<()> {
        self.workers.start_stage("checking indices", 0)?;
        let mut findings = self.correct_coverage().await?;
        let mut of_reuse = Findings::default();
        let checker = self.checker();
        of_reuse.note(TablePart::ReuseIndex, checker.check_reuse_index())?;
        let mut indices = BTreeMap::<&str, (Vec<&IndexSegment>, usize)>::new();
        for segment in checker.snapshot.segments() {
            let own = checker.check_segment(segment).await?;
            findings.entry(segment.uuid()).or_default().extend(own);
        }
        // Without the reuse index, no segment's addresses can be trusted.
        let has_lost_reuse_index = !of_reuse.is_empty();
        if has_lost_reuse_index {
            self.notes.found(&Vec::from_iter(of_reuse));
            self.notes.actions.push("Remove the record of deferred remaps.".to_owned());
            self.mend.drop_reuse_index();
            self.has_damage = true;
        }
        for segment in checker.snapshot.segments() {
            let own = Vec::from_iter(findings.remove(&segment.uuid()).unwrap_or_default());
            if segment.is_system() {
                self.notes.cannot_mend(&own);
                continue;
            }
            self.notes.found(&own);
            let (damaged, all) = indices.entry(segment.name()).or_default();
            damaged.extend(Some(segment).filter(|_| has_lost_reuse_index || !own.is_empty()));
            *all += 1;
        }
        for (damaged, all) in indices.into_values().filter(|(damaged, _)| !damaged.is_empty()) {
            self.replace_segments(&checker.snapshot, &damaged, damaged.len() < all).await?;
        }
        Ok(())
    }

    /// New rows take their settings from a segment of their index. If none is whole, a blank one stands in.
    async fn replace_segments(
        &mut self,
        snapshot: &Snapshot,
        damaged: &[&IndexSegment],
        has_whole_one: bool,
    ) -> Result<()> {
        let name = damaged[0].name();
        self.has_damage = true;
        self.to_index.insert(name.to_owned());
        let mut kept = None;
        let action = match has_whole_one {
            true => format!("Index the rows of the damaged segments of {name:?} again."),
            false => match BlankSegment::like(snapshot, damaged[0]).await {
                Ok(blank) => {
                    kept = Some(damaged[0].uuid());
                    let (blank, settings) = match blank.stop_words() {
                        StopWords::Unknown => self.find_stop_words(snapshot, damaged, blank).await?,
                        _ => (blank, "its own settings"),
                    };
                    self.blanks.push((damaged[0].uuid(), blank));
                    format!("Build the index {name:?} again, with {settings}.")
                }
                Err(error) => {
                    let reason = refusal_reason(error)?;
                    format!(
                        "Drop the index {name:?}, since {reason}. No row is lost by that; create it again with pylance."
                    )
                }
            },
        };
        self.notes.actions.push(action);
        let dropped = damaged.iter().map(|segment| segment.uuid()).filter(|&uuid| Some(uuid) != kept);
        dropped.for_each(|uuid| self.mend.remove_segment(uuid));
        Ok(())
    }

    /// Finds stop words for a full-text segment that has lost them. Returns a blank segment, and a description for the
    /// report.
    ///
    /// Another damaged segment of the index may still have the stop words. An older version's stop words count as a
    /// loss, since the index may have been created anew since. The language's default counts as a loss if other files
    /// of the segment remain, which a backup could complete.
    async fn find_stop_words(
        &mut self,
        snapshot: &Snapshot,
        damaged: &[&IndexSegment],
        blank: BlankSegment,
    ) -> Result<(BlankSegment, &'static str)> {
        let mut has_remains = false;
        for segment in damaged {
            let other = BlankSegment::like(snapshot, segment).await?;
            if other.stop_words() != StopWords::Unknown {
                return Ok((other, "its own settings"));
            }
            has_remains |= !snapshot.directory_of(segment)?.names("").await?.is_empty();
        }
        let name = damaged[0].name();
        let older = self.older_with_custom_stop_words(damaged[0]).await?;
        let settings =
            if older.is_some() { "the stop words of an older version" } else { "the stop words of its language" };
        if older.is_some() || has_remains {
            self.notes.losses.push(format!(
                "The index {name:?} may find other rows afterwards. It gets {settings}, and only its metadata.lance said which it had."
            ));
        }
        Ok((older.unwrap_or(blank), settings))
    }

    async fn older_with_custom_stop_words(&self, segment: &IndexSegment) -> Result<Option<BlankSegment>> {
        let table = self.latest.table();
        let mut seen = HashSet::from([segment.uuid()]);
        let mut reader = table.read_versions(self.history.iter().rev().copied().collect());
        while let Some((version, outcome)) = reader.next().await {
            let Some(older) = unless_removed(table, version, outcome).await? else { continue };
            for other in older.segments() {
                if (other.name(), other.details()) == (segment.name(), segment.details()) && seen.insert(other.uuid()) {
                    let blank = BlankSegment::like(&older, other).await?;
                    if blank.stop_words() != StopWords::Unknown {
                        return Ok(Some(blank).filter(|blank| blank.stop_words() == StopWords::Custom));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Works out each unreliable segment's coverage from its entries. Returns the damage found on the way.
    async fn correct_coverage(&mut self) -> Result<HashMap<Uuid, Findings>> {
        let snapshot = self.mend.preview();
        let mut findings = HashMap::<Uuid, Findings>::new();
        let mut covered = BTreeMap::<&str, RoaringBitmap>::new();
        for segment in snapshot.segments_of_unreliable_coverage() {
            let own = findings.entry(segment.uuid()).or_default();
            let coverage =
                own.note(TablePart::IndexSegment(segment.uuid()), self.true_coverage(&snapshot, segment).await)?;
            let by_others = covered.entry(segment.name()).or_default();
            let coverage = coverage.unwrap_or_default() - &*by_others;
            *by_others |= &coverage;
            self.mend.set_coverage(segment.uuid(), coverage);
        }
        for name in covered.keys() {
            self.notes.problems.push(format!("the table does not say reliably which fragments index {name:?} covers"));
            self.notes.actions.push(format!("Record the fragments that the index {name:?} has every row of."));
        }
        Ok(findings)
    }

    /// The fragments whose live rows all have an entry. Leaving a fragment out is safe, since Lance then scans it.
    async fn true_coverage(&self, snapshot: &Snapshot, segment: &IndexSegment) -> Result<RoaringBitmap> {
        let mut coverage = RoaringBitmap::new();
        let kind = IndexKind::of(snapshot, segment).await?;
        if !kind.is_remappable() {
            return Ok(coverage);
        }
        let indexed = SegmentReader::new(snapshot, segment, &kind)?.indexed_ids(&self.workers).await?;
        for fragment in snapshot.fragments() {
            let deleted = match snapshot.deletions(fragment).await {
                Err(error) if error.kind() == ErrorKind::Damaged => continue,
                deleted => deleted?,
            };
            let has_all = if kind.stores_addresses() {
                let mut live = deleted.live_ranges(fragment.physical_rows()).flatten();
                live.all(|offset| indexed.contains(RowAddress::new(fragment.id(), offset).0))
            } else {
                snapshot.row_ids(fragment).await?.live(&deleted).all(|(_, id)| indexed.contains(id.0))
            };
            coverage.extend(has_all.then_some(fragment.id().0));
        }
        Ok(coverage)
    }
}

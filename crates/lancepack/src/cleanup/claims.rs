//! Follows what keeps old versions in use while a cleanup runs: tags, branches and writes in flight.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, Pin, PinKind, Table, Version, WriteInFlight};

use crate::Result;
use crate::files::{Listing, released_pins};

/// A writer whose transaction file is older than this counts as dead, so a killed writer delays a cleanup no longer.
const LONGEST_STALL: Duration = Duration::from_secs(3600);
const TRANSACTIONS: &str = "_transactions/";

pub(super) struct Claims {
    table: Table,
    pub pins: Vec<Pin>,
    /// The branches that need nothing any more of the version that they started from.
    released: Vec<Pin>,
    pub writes: Vec<WriteInFlight>,
    reference_files: Vec<Entry>,
    /// The names of the transaction files that have been read, or `None` if the user has stopped all writers.
    transactions: Option<HashSet<String>>,
}

impl Claims {
    /// Reads the tags and the branches. With `has_writers`, later refreshes also find new transaction files.
    pub(super) async fn read(workers: &Workers, table: &Table, listing: &Listing, has_writers: bool) -> Result<Self> {
        let reference_files = table.reference_files().await?;
        let names = listing.files.iter().filter_map(|file| file.path.strip_prefix(TRANSACTIONS));
        let transactions = has_writers.then(|| names.map(str::to_owned).collect());
        let mut pins = table.pins_in(&reference_files).await?;
        let released = released_pins(workers, table, &pins).await?;
        pins.retain(|pin| !released.contains(pin));
        Ok(Self { table: table.clone(), pins, released, writes: Vec::new(), reference_files, transactions })
    }

    /// Lets the versions go that branches started from. The files that the branches need stay even so.
    pub(super) fn release_branches(&mut self) {
        self.released.extend(self.pins.extract_if(.., |pin| pin.kind == PinKind::Branch));
    }

    /// Adds a write in flight for each recent transaction file in `listing`, unless a version names that file.
    pub(super) async fn add_listed_writes(
        &mut self,
        listing: &Listing,
        is_named: impl Fn(&str) -> bool,
        now: SystemTime,
    ) -> Result<()> {
        let version_of =
            |file: &Entry| ManifestDirectory::version_at(&file.path).filter(|version| !version.is_detached());
        let committed = listing.manifests.iter().filter_map(|file| Some((version_of(file)?, file.modified))).collect();
        for file in listing.files.iter().filter(|_| self.transactions.is_some()) {
            let Some(name) = file.path.strip_prefix(TRANSACTIONS) else { continue };
            if now.duration_since(file.modified).is_ok_and(|age| age > LONGEST_STALL) || is_named(&file.path) {
                continue;
            }
            let write = self.table.write_in_flight(name).await?;
            self.writes.extend(write.filter(|write| !is_of_removed_version(write, file.modified, &committed)));
        }
        Ok(())
    }

    /// Reads the tags, the branches and the transaction files that have appeared since the last call.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let files = self.table.reference_files().await?;
        if files != self.reference_files {
            self.pins = self.table.pins_in(&files).await?;
            // A branch that has been made again under its old name starts afresh.
            let is_kept = |old: &Entry| files.contains(old) || !old.path.starts_with("_refs/branches/");
            if !self.reference_files.iter().all(is_kept) {
                self.released.clear();
            }
            self.pins.retain(|pin| !self.released.contains(pin));
            self.reference_files = files;
        }
        let Some(known) = &mut self.transactions else { return Ok(()) };
        for name in self.table.store().names(TRANSACTIONS.trim_end_matches('/')).await? {
            if known.insert(name.clone()) {
                self.writes.extend(self.table.write_in_flight(&name).await?);
            }
        }
        Ok(())
    }

    /// The versions whose files a tag, a branch or a restore needs.
    pub(super) fn opened_versions(&self) -> HashSet<Version> {
        self.pins.iter().map(|pin| pin.version).chain(self.writes.iter().filter_map(|write| write.restores)).collect()
    }

    /// The `versions` that a tag, a branch or a write in flight needs.
    pub(super) fn among(&self, versions: impl Iterator<Item = Version>) -> HashSet<Version> {
        let opened = self.opened_versions();
        versions
            .filter(|version| opened.contains(version) || self.writes.iter().any(|write| write.needs(*version)))
            .collect()
    }
}

/// Whether a transaction was written for a version that is gone already, as after a repair or an interrupted cleanup.
/// `committed` has the time of each manifest that is left.
fn is_of_removed_version(
    write: &WriteInFlight,
    written: SystemTime,
    committed: &BTreeMap<Version, SystemTime>,
) -> bool {
    let next = Version(write.read.0.saturating_add(1));
    committed.range(next..).next().is_some_and(|(&later, &time)| {
        // File times are coarse, so a tie counts only while the version that the writer read is still there.
        later != next && (written < time || (written == time && committed.contains_key(&write.read)))
    })
}

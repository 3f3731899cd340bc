//! Decides which files a cleanup removes. It reads nothing.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use lancepack_store::{Entry, Store};
use lancepack_table::Version;

use super::CleanupReport;
use super::checks::Copies;
use super::claims::Claims;
use crate::database::TableClone;
use crate::files::{FileSet, owner};

/// A file that no version names may belong to a write in flight for this long. Lance waits as long.
const LONGEST_WRITE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A catalogue is told of at most this many numbers before a removed version, since it may look at each in turn.
const LONGEST_GAP: u64 = 10_000;

/// All that a cleanup knows about who needs which file.
pub(super) struct Evidence {
    /// The absolute name of the table's directory.
    pub root: String,
    pub now: SystemTime,
    pub deletes_unverified: bool,
    /// Whether a write in flight needs files, and nothing says which.
    pub needs_every_file: bool,
    pub named_by_expired: FileSet,
    /// What the versions that stay need, those of branches included.
    pub needed: FileSet,
}

impl Evidence {
    /// Splits the files that no remaining version needs into garbage, and files that a write in flight may yet commit.
    pub(super) fn sort_out(&self, files: Vec<Entry>) -> (Vec<Entry>, Vec<Entry>) {
        // A file that a version has named belongs to no write in flight, however recent it is.
        let is_garbage = |file: &Entry| {
            let is_abandoned = self.now.duration_since(file.modified).is_ok_and(|age| age > LONGEST_WRITE);
            !self.needs_every_file
                && (self.deletes_unverified || is_abandoned || self.named_by_expired.contains(&self.root, &file.path))
        };
        files.into_iter().filter(|file| !self.needed.may_contain(&file.path)).partition(is_garbage)
    }
}

/// What a cleanup will remove. A dry run prints its report.
pub(super) struct CleanupPlan {
    /// The versions to remove, oldest first, each with its manifest and any staged copy of that.
    pub expired: Vec<(Version, Vec<Entry>)>,
    pub garbage: Vec<Entry>,
    /// The recent files that no version names. They stay, since a write in flight may be about to commit them.
    pub in_flight: Vec<Entry>,
    /// The absolute names of the files outside the table's directory that any of its versions names.
    pub outside: Vec<String>,
    /// The versions that the plan has taken into account.
    pub seen: BTreeSet<Version>,
    pub claims: Claims,
    /// The files that must decode before the expired versions may go.
    pub copies: Copies,
    pub nested_tables: Vec<Store>,
    /// When the oldest version was replaced that stays only because it is recent.
    pub next_to_expire: Option<SystemTime>,
    pub version_count: usize,
    /// The report, without its figures.
    pub report: CleanupReport,
}

impl CleanupPlan {
    /// Whether the plan removes a file of a kind that a clone reads. A clone has manifests and transactions of its own.
    pub(super) fn may_concern_clones(&self) -> bool {
        self.garbage.iter().any(|file| owner(&file.path).is_some() && !file.path.starts_with("_transactions/"))
    }

    pub(super) fn keep_files_of(&mut self, clone: &TableClone) {
        let count = self.garbage.len();
        self.garbage.retain(|file| !clone.needed.may_contain(&file.path));
        self.in_flight.retain(|file| !clone.needed.may_contain(&file.path));
        self.report.kept_for_clones.extend((self.garbage.len() < count).then(|| clone.uri.clone()));
    }

    /// Spares the versions that were claimed after planning. The caller must then look up their files.
    pub(super) fn keep_versions(&mut self, kept: &HashSet<Version>) {
        for (version, _) in self.expired.extract_if(.., |(version, _)| kept.contains(version)) {
            self.seen.remove(&version);
            match self.claims.pins.iter().any(|pin| pin.version == version) {
                true => self.report.kept_for_references.push(version),
                false => self.report.kept_for_writes.push(version),
            }
        }
    }

    /// The numbers to take out of a catalogue's record once the expired versions are gone: theirs, and those just
    /// before them that an earlier cleanup has removed without telling the catalogue.
    pub(super) fn freed_numbers(&self, kept: &HashSet<Version>) -> Vec<Range<Version>> {
        let removed: BTreeSet<_> =
            self.expired.iter().map(|(version, _)| *version).filter(|each| !kept.contains(each)).collect();
        let mut staying = &self.seen - &removed;
        staying.extend(self.claims.opened_versions());
        let mut ranges: Vec<Range<Version>> = Vec::new();
        for version in removed.into_iter().filter(|version| !version.is_detached() && !staying.contains(version)) {
            let after_staying = staying.range(..version).next_back().map_or(1, |before| before.0 + 1);
            let start = Version(after_staying.max(version.0.saturating_sub(LONGEST_GAP)));
            let start = ranges.pop_if(|last| last.end >= start).map_or(start, |last| last.start);
            ranges.push(start..Version(version.0 + 1));
        }
        ranges
    }

    pub(super) fn report(&self) -> CleanupReport {
        let removed = || self.garbage.iter().chain(self.expired.iter().flat_map(|(_, manifests)| manifests));
        CleanupReport {
            versions_removed: self.expired.len() as u64,
            versions_kept: (self.version_count - self.expired.len()) as u64,
            files_removed: removed().count() as u64,
            bytes_freed: removed().map(|file| file.size_bytes).sum(),
            bytes_in_flight: self.in_flight.iter().map(|file| file.size_bytes).sum(),
            ..self.report.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lancepack_table::Table;
    use object_store::memory::InMemory;

    use super::*;
    use crate::files::list_table;

    const INDEX: &str = "_indices/6ed98eb3-d04d-482a-9467-2d7e6435bc3e";

    fn set(root: &str, paths: &[&str]) -> FileSet {
        let mut set = FileSet::default();
        set.extend(paths.iter().map(|path| format!("{root}/{path}")));
        set
    }

    /// The files that a cleanup would remove at `age` after they were written.
    async fn garbage_after(age: Duration) -> Vec<String> {
        let store = Store::new(Arc::new(InMemory::new()), "memory://table", &Default::default());
        let index_file = format!("{INDEX}/page_data.lance");
        let data = ["kept.lance", "kept/1.blob", "old.lance", "old/1.blob", "cloned.lance", "new.lance", "notes.txt"];
        store.put("data/inner.lance/data/its.lance", "x").await.unwrap();
        store.put("_versions/1.manifest", "x").await.unwrap();
        for path in data.map(|name| format!("data/{name}")).into_iter().chain([index_file]) {
            store.put(&path, "x").await.unwrap();
        }
        let table = Table::open_store(store.clone()).await.unwrap();
        let listing = list_table(&table).await.unwrap();
        let evidence = Evidence {
            root: store.name(),
            now: SystemTime::now() + age,
            deletes_unverified: false,
            needs_every_file: false,
            named_by_expired: set("memory://table", &["data/kept.lance", "data/old.lance", "data/cloned.lance", INDEX]),
            needed: set("memory://table", &["data/kept.lance"]),
        };
        let claims = Claims::read(&Default::default(), &table, &listing, true).await.unwrap();
        let (garbage, in_flight) = evidence.sort_out(listing.files);
        let mut plan = CleanupPlan {
            expired: vec![(Version(1), listing.manifests)],
            garbage,
            in_flight,
            outside: Vec::new(),
            seen: BTreeSet::new(),
            claims,
            copies: Copies::default(),
            nested_tables: Vec::new(),
            next_to_expire: None,
            version_count: 2,
            report: CleanupReport::default(),
        };
        plan.keep_files_of(&TableClone {
            uri: "clone".into(),
            needed: set("../spelt/another/way", &["data/cloned.lance"]).into(),
        });
        assert_eq!(plan.report().files_removed as usize, plan.garbage.len() + 1);
        let mut paths: Vec<_> = plan.garbage.into_iter().map(|file| file.path.replace(INDEX, "index")).collect();
        paths.sort();
        paths
    }

    #[tokio::test]
    async fn what_only_expired_versions_name_goes_at_once_with_its_sidecars_and_index_files() {
        assert_eq!(garbage_after(Duration::ZERO).await, ["data/old.lance", "data/old/1.blob", "index/page_data.lance"]);
    }

    #[tokio::test]
    async fn a_file_that_no_version_names_goes_after_a_week_and_a_needed_or_foreign_one_never() {
        let garbage = garbage_after(2 * LONGEST_WRITE).await;
        assert_eq!(garbage, ["data/new.lance", "data/old.lance", "data/old/1.blob", "index/page_data.lance"]);
    }
}

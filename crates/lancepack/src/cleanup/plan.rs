//! Decides which files a cleanup removes. It reads nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use lancepack_fragment::Entry;
use lancepack_table::Version;

use super::CleanupReport;
use crate::files::{FileSet, Listing};

/// A file that no version names may belong to a write in flight for this long. Lance waits as long.
const LONGEST_WRITE: Duration = Duration::from_secs(7 * 24 * 3600);

/// All that a cleanup has read.
pub(super) struct CleanupSurvey {
    /// The table's path or URI.
    pub table: String,
    pub now: SystemTime,
    pub deletes_unverified: bool,
    pub listing: Listing,
    pub version_count: usize,
    /// The versions to remove, each with the path of its manifest.
    pub expired: BTreeMap<Version, String>,
    /// When the oldest version was committed that stays only because it is recent.
    pub next_to_expire: Option<SystemTime>,
    pub kept_for_references: Vec<Version>,
    pub kept_for_sibling: Vec<Version>,
    pub named_by_expired: FileSet,
    /// What the versions that stay need, those of branches included.
    pub needed: FileSet,
    /// The versions that have been read, expired or not.
    pub seen: BTreeSet<Version>,
}

/// What a cleanup will remove. A dry run prints its report.
pub(super) struct CleanupPlan {
    pub expired: Vec<Version>,
    pub garbage: Vec<Entry>,
    /// The files that no version names, and that stay because they are recent.
    pub in_flight: Vec<Entry>,
    /// The versions that the plan has taken into account.
    pub seen: BTreeSet<Version>,
    pub report: CleanupReport,
}

pub(super) fn plan_cleanup(survey: CleanupSurvey, needed_by_others: &FileSet, dry_run: bool) -> CleanupPlan {
    let is_unneeded =
        |file: &Entry| !survey.needed.may_contain(&file.path) && !needed_by_others.may_contain(&file.path);
    // A file that a version has named belongs to no write in flight, however recent it is.
    let is_garbage = |file: &Entry| {
        survey.deletes_unverified
            || survey.named_by_expired.contains(&survey.table, &file.path)
            || survey.now.duration_since(file.modified).is_ok_and(|age| age > LONGEST_WRITE)
    };
    let (garbage, in_flight): (Vec<_>, Vec<_>) =
        survey.listing.files.into_iter().filter(is_unneeded).partition(is_garbage);
    let expired_paths: HashSet<_> = survey.expired.values().collect();
    let manifests = survey.listing.manifests.iter().filter(|manifest| expired_paths.contains(&manifest.path));
    let report = CleanupReport {
        table: survey.table,
        dry_run,
        versions_removed: survey.expired.len() as u64,
        versions_kept: (survey.version_count - survey.expired.len()) as u64,
        kept_for_references: survey.kept_for_references,
        kept_for_sibling: survey.kept_for_sibling,
        files_removed: (garbage.len() + survey.expired.len()) as u64,
        bytes_freed: garbage.iter().chain(manifests).map(|file| file.size_bytes).sum(),
        bytes_in_flight: in_flight.iter().map(|file| file.size_bytes).sum(),
    };
    CleanupPlan { expired: survey.expired.into_keys().collect(), garbage, in_flight, seen: survey.seen, report }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lancepack_fragment::Store;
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
        for path in data.map(|name| format!("data/{name}")).into_iter().chain([index_file]) {
            store.put(&path, "x").await.unwrap();
        }
        let survey = CleanupSurvey {
            table: store.uri(),
            now: SystemTime::now() + age,
            deletes_unverified: false,
            listing: list_table(&store).await.unwrap(),
            version_count: 2,
            expired: BTreeMap::from([(Version(1), "_versions/1.manifest".to_owned())]),
            next_to_expire: None,
            kept_for_references: Vec::new(),
            kept_for_sibling: Vec::new(),
            named_by_expired: set("memory://table", &["data/kept.lance", "data/old.lance", "data/cloned.lance", INDEX]),
            needed: set("memory://table", &["data/kept.lance"]),
            seen: BTreeSet::new(),
        };
        let plan = plan_cleanup(survey, &set("../spelt/another/way", &["data/cloned.lance"]), true);
        assert_eq!(plan.report.files_removed as usize, plan.garbage.len() + 1);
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

//! Refuses the versions that we could misread, or could harm by committing on top of them.

use std::collections::{HashMap, HashSet};

use roaring::RoaringBitmap;

use crate::manifest::flags;
use crate::{Error, FileVersion, Fragment, Result, Snapshot};

const COMMIT_ONCE: &str = "Commit once with a current pylance (an empty delete will do), which repairs it";
const REWRITE_IT: &str = "Copy its rows into a new table with the release that wrote it";

impl Snapshot {
    /// Fails if the version has a writer's feature flag that we do not know, since it may then need files that we
    /// cannot tell it needs.
    pub fn check_understood(&self) -> Result<()> {
        flags::check(self.0.record.writer_flags, flags::READABLE, &self.manifest_name())
    }

    /// Fails if the row counts in the manifest cannot be trusted.
    pub fn check_readable(&self) -> Result<()> {
        let uncounted =
            |fragment: &Fragment| fragment.0.deletions.as_ref().is_some_and(|deletions| deletions.count == 0);
        if self.0.record.writer.is_none() || self.fragments().iter().any(uncounted) {
            return Err(self.defect("it was written before Lance counted rows reliably".into(), COMMIT_ONCE));
        }
        if !self.0.fragments.has_unique_ids() {
            return Err(self.defect("two of its fragments have one id".into(), REWRITE_IT));
        }
        Ok(())
    }

    /// Fails if a commit on top of this version could harm the table. Every commit checks this.
    pub fn check_writable(&self) -> Result<()> {
        let record = &self.0.record;
        flags::check(record.reader_flags | record.writer_flags, flags::WRITABLE, &self.manifest_name())?;
        self.check_readable()?;
        let is_legacy = self.file_version() == FileVersion::Legacy;
        for fragment in self.fragments() {
            if fragment.versions().any(|version| (version == FileVersion::Legacy) != is_legacy) {
                return Err(self.defect("it mixes legacy and v2 data files".into(), REWRITE_IT));
            }
            let mut seen = HashSet::new();
            if fragment.0.files.len() > 1 && !fragment.field_ids().filter(|&id| id >= 0).all(|id| seen.insert(id)) {
                return Err(self.defect(format!("two files of fragment {} claim one field", fragment.id()), REWRITE_IT));
            }
        }
        self.check_coverage()
    }

    /// Fails if an index must not stop covering rows that it covers now.
    ///
    /// The MemWAL index records how far each index has caught up with the write-ahead log, and the log is trimmed by
    /// that. We carry the record as it is, so it stays true only while every index keeps its rows.
    pub fn check_coverage_may_shrink(&self) -> Result<()> {
        match self.segments().iter().any(|segment| segment.name() == "__lance_mem_wal") {
            true => {
                let feature = "dropping an index's coverage in a table with a MemWAL".to_owned();
                Err(Error::UnsupportedFeature { file: self.manifest_name(), feature })
            }
            false => Ok(()),
        }
    }

    /// Fails if an old release recorded wrongly which fragments an index covers.
    ///
    /// Lance repairs that only while the manifest names that release as its writer, so our commit would make it final.
    fn check_coverage(&self) -> Result<()> {
        let writer = self.0.record.writer.as_ref().filter(|writer| writer.library == "lance");
        let release =
            writer.map(|writer| writer.version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>());
        let unreliable = release.is_some_and(|release| release[..] < [0, 8, 15][..]);
        let live = self.fragment_ids();
        let mut covered: HashMap<&str, RoaringBitmap> = HashMap::new();
        for segment in self.segments().iter().filter(|segment| !segment.is_system()) {
            let others = covered.entry(segment.name()).or_default();
            if unreliable || !segment.has_coverage() || !others.is_disjoint(segment.coverage()) {
                let defect = format!("it does not say reliably which fragments index {:?} covers", segment.name());
                return Err(self.defect(defect, COMMIT_ONCE));
            }
            *others |= segment.coverage() & &live;
        }
        Ok(())
    }

    fn defect(&self, defect: String, remedy: &'static str) -> Error {
        Error::OldWriterDefect { uri: self.table().store().uri(), defect, remedy }
    }
}

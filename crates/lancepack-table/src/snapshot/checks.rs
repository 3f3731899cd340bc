//! Refuses the versions that we could misread, or could harm by committing on top of them.

use std::collections::{HashMap, HashSet};

use lancepack_core::FileVersion;
use roaring::RoaringBitmap;

use crate::manifest::{flags, proto};
use crate::{Error, Fragment, IndexSegment, Result, Snapshot};

impl Snapshot {
    /// Fails if the version has a writer's feature flag that we do not know, since it may then need files that we
    /// cannot tell it needs.
    pub fn check_understood(&self) -> Result<()> {
        flags::check(self.record.writer_flags, flags::READABLE, &self.manifest_name())
    }

    /// Whether the manifest's numbers of rows may be missing or wrong, as they are from the oldest releases.
    pub fn has_unreliable_counts(&self) -> bool {
        let is_uncounted = |fragment: &Fragment| {
            fragment.physical_rows() == 0 || fragment.0.deletions.as_ref().is_some_and(|deletions| deletions.count == 0)
        };
        self.record.writer.is_none() || self.fragments().iter().any(is_uncounted)
    }

    /// Fails if the row counts in the manifest cannot be trusted.
    pub fn check_readable(&self) -> Result<()> {
        if self.has_unreliable_counts() {
            return Err(self.defect("it was written before Lance counted rows reliably".into()));
        }
        if !self.fragments.has_unique_ids() {
            return Err(self.defect("two of its fragments have one id".into()));
        }
        Ok(())
    }

    /// Fails if the version has a feature that a commit of ours would not keep up.
    pub fn check_features_are_writable(&self) -> Result<()> {
        flags::check(self.record.reader_flags | self.record.writer_flags, flags::WRITABLE, &self.manifest_name())
    }

    /// Fails if a commit on top of this version could harm the table. Every commit checks this.
    pub fn check_writable(&self) -> Result<()> {
        self.check_features_are_writable()?;
        self.check_readable()?;
        self.check_reuse_index()?;
        for fragment in self.fragments() {
            if self.has_stray_files(fragment) {
                return Err(self.defect("it mixes legacy and v2 data files".into()));
            }
            if fragment.has_a_field_twice() {
                return Err(self.defect(format!("two files of fragment {} claim one field", fragment.id())));
            }
        }
        match self.segments_of_unreliable_coverage().first() {
            Some(segment) => {
                Err(self.defect(format!("it does not say reliably which fragments index {:?} covers", segment.name())))
            }
            None => Ok(()),
        }
    }

    /// Whether a fragment mixes legacy and later formats with its table. Lance 0.16 could write that, and no release
    /// can read it.
    pub fn has_stray_files(&self, fragment: &Fragment) -> bool {
        fragment
            .versions()
            .any(|version| (version == FileVersion::Legacy) != (self.file_version() == FileVersion::Legacy))
    }

    /// Fails if the file of the fragment reuse index is damaged. Then no index can be used.
    pub fn check_reuse_index(&self) -> Result<()> {
        let damage = self.0.reuse.as_ref().and_then(|reuse| reuse.damage.as_ref());
        damage.map_or(Ok(()), |(file, problem)| Err(Error::damaged(file, problem.clone())))
    }

    /// The segments of each index for which an old release recorded wrongly which fragments they cover.
    ///
    /// Lance repairs that only while the manifest names that release as its writer, so our commit would make it final.
    pub fn segments_of_unreliable_coverage(&self) -> Vec<&IndexSegment> {
        let is_old = |writer: &proto::Writer| {
            let release: Vec<u32> = writer.version.split('.').map(|part| part.parse().unwrap_or(0)).collect();
            writer.library == "lance" && release[..] < [0, 8, 15][..]
        };
        let are_all_unreliable = self.record.writer.as_ref().is_none_or(is_old);
        let segments = || self.segments().iter().filter(|segment| !segment.is_system());
        let live = self.fragment_ids();
        let mut covered: HashMap<&str, RoaringBitmap> = HashMap::new();
        let mut unreliable = HashSet::new();
        for segment in segments() {
            let others = covered.entry(segment.name()).or_default();
            if are_all_unreliable || !segment.has_coverage() || !others.is_disjoint(segment.coverage()) {
                unreliable.insert(segment.name());
            }
            *others |= segment.coverage() & &live;
        }
        segments().filter(|segment| unreliable.contains(segment.name())).collect()
    }

    fn defect(&self, defect: String) -> Error {
        Error::OldWriterDefect { uri: self.table().store().uri(), defect }
    }
}

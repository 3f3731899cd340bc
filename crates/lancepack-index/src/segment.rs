//! One index segment, opened for counting or rebuilding.

use std::sync::{Arc, Mutex};

use lancepack_store::{Store, Workers};
use lancepack_table::{Fragment, IndexFiles, IndexSegment, Snapshot};
use roaring::RoaringTreemap;

use crate::build::{Family, SegmentBuild};
use crate::column::IndexedColumn;
use crate::{Additions, Assessment, Error, IndexKind, Result, Translation, file_names};

/// A segment whose layout we know.
pub struct SegmentReader<'a> {
    snapshot: &'a Snapshot,
    segment: &'a IndexSegment,
    stores_addresses: bool,
    family: &'static dyn Family,
}

impl<'a> SegmentReader<'a> {
    /// Fails unless `kind`, which must be that of `segment`, is [remappable](IndexKind::is_remappable).
    pub fn new(snapshot: &'a Snapshot, segment: &'a IndexSegment, kind: &IndexKind) -> Result<Self> {
        let Some(family) = kind.family else {
            let reason = format!("its layout ({}, version {}) is unknown", kind.name(), segment.index_version());
            return Err(Error::Unsupported { index: segment.name().to_owned(), reason });
        };
        Ok(Self { snapshot, segment, stores_addresses: kind.stores_addresses(), family })
    }

    /// How many rows have an entry, dead ones included. Zone maps and bloom filters have none.
    pub async fn count_entries(&self) -> Result<u64> {
        let names = file_names(self.snapshot, self.segment).await?;
        self.family.entries(&self.snapshot.directory_of(self.segment)?, &names).await
    }

    /// The address or the stable id in each entry. For a zone, that is the address of its first row.
    pub async fn indexed_ids(&self, workers: &Workers) -> Result<RoaringTreemap> {
        let ids = Arc::<Mutex<RoaringTreemap>>::default();
        let build = SegmentBuild { translation: Translation::noting_in(ids.clone()), ..self.build(workers)? };
        self.family.visit_ids(&Arc::new(build)).await?;
        Ok(std::mem::take(&mut *ids.lock().expect("inserting cannot panic")))
    }

    /// Looks at the index of this segment, and fails with [`Error::CannotExtend`] if rows cannot be added to it.
    pub async fn assess(&self, workers: &Workers) -> Result<Assessment> {
        IndexedColumn::of(self.snapshot, self.segment)?;
        let segments = self.snapshot.segments().iter().filter(|other| other.name() == self.segment.name());
        let segments: Vec<_> = segments.cloned().collect();
        self.family.assess(self.snapshot, &segments, workers).await
    }

    /// Writes a new segment under `table`, the table's directory, with each entry translated and the dead ones gone.
    ///
    /// `covered` are the fragments that it will cover. Zone maps and bloom filters describe runs of rows, so they are
    /// computed from the data of each new fragment. On failure the files written so far stay.
    pub async fn rebuild(
        &self,
        translation: Translation,
        covered: Vec<Fragment>,
        table: &Store,
        workers: &Workers,
    ) -> Result<IndexFiles> {
        self.extend(translation, covered, Additions::default(), table, workers).await
    }

    /// Writes a new segment as [`rebuild`](Self::rebuild) does, and adds the rows of `additions`.
    pub async fn extend(
        &self,
        translation: Translation,
        covered: Vec<Fragment>,
        additions: Additions,
        table: &Store,
        workers: &Workers,
    ) -> Result<IndexFiles> {
        let mut uuid = self.snapshot.table().randomness().uuid();
        // A segment that is only remapped keeps its place in the manifest, and gains no row of another segment.
        if additions.rules_out_stale_entries || self.segment.rules_out_stale_entries() {
            uuid = IndexFiles::stamped_uuid(uuid);
        }
        let to = table.child(&format!("_indices/{uuid}"))?;
        let build = Arc::new(SegmentBuild { translation, covered, additions, to, ..self.build(workers)? });
        self.family.rebuild(&build).await?;
        let mut files = std::mem::take(&mut *build.written.lock().expect("pushing cannot panic"));
        files.sort();
        Ok(IndexFiles { uuid, files, index_version: build.index_version.get().copied() })
    }

    fn build(&self, workers: &Workers) -> Result<SegmentBuild> {
        let build = SegmentBuild::new(self.snapshot, self.segment, workers)?;
        Ok(SegmentBuild { stores_addresses: self.stores_addresses, ..build })
    }
}

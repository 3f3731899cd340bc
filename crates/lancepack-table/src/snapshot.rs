//! One version of a table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lancepack_fragment::internal::{Source, load_dictionaries};
use lancepack_fragment::wire::Kept;
use lancepack_fragment::{DataFileRef, DeletionFormat, DeletionVector, FileVersion, FragmentFiles, FragmentId};
use lancepack_fragment::{Schema, Store};
use roaring::RoaringBitmap;

use crate::fragment_record::ROARING;
use crate::manifest::Parsed;
use crate::reuse::Reuse;
use crate::{Error, Fragment, IndexSegment, Result, Table, Version, flags, proto};

const COMMIT_ONCE: &str = "Commit once with a current pylance (an empty delete will do), which repairs it";
const REWRITE_IT: &str = "Copy its rows into a new table with the release that wrote it";

/// One version of a table. It never changes, and clones share it.
#[derive(Debug, Clone)]
pub struct Snapshot(pub(crate) Arc<State>);

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub table: Table,
    pub record: Kept<proto::Manifest>,
    pub schema: Schema,
    pub fragments: Vec<Fragment>,
    pub positions: HashMap<FragmentId, usize>,
    pub segments: Vec<IndexSegment>,
    pub reuse: Option<Reuse>,
    pub file_version: FileVersion,
    pub bases: Arc<BTreeMap<Option<u32>, Store>>,
    pub fingerprint: u64,
}

impl Snapshot {
    pub(crate) async fn decode(table: &Table, version: Version, bytes: &[u8]) -> Result<Self> {
        let (store, path) = (table.store(), table.manifest_path(version));
        let file = store.name_of(&path);
        let Parsed { record, mut schema, fragments, mut segments } = Parsed::decode(bytes, &file)?;
        if record.version != version.0 {
            return Err(Error::damaged(file, format_args!("it says that it is version {}", record.version)));
        }
        let file_version = default_version(&record, &fragments, &file)?;
        let has_dictionaries = || schema.to_record().fields.iter().any(|field| field.dictionary.is_some());
        if file_version == FileVersion::Legacy && has_dictionaries() {
            schema = load_dictionaries(&schema, &Source::open(store, &path, None, u64::MAX).await?).await?;
        }
        let mut bases = BTreeMap::from([(None, store.clone())]);
        for base in &record.bases {
            bases.insert(Some(base.id), store.open_other(&base.path)?);
        }
        let positions = fragments.iter().enumerate().map(|(position, fragment)| (fragment.id(), position)).collect();
        let (table, bases, fingerprint) = (table.clone(), Arc::new(bases), crate::confirm::fingerprint(bytes));
        let reuse = None;
        let mut state = State {
            table,
            record,
            schema,
            fragments,
            positions,
            segments: vec![],
            reuse,
            file_version,
            bases,
            fingerprint,
        };
        if state.record.reader_flags & flags::TAGGED_REUSE == 0 {
            state.reuse = Reuse::extract(&state, &mut segments, &file).await?;
        }
        state.segments = segments;
        Ok(Self(Arc::new(state)))
    }

    /// The table.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The table's latest version, which is decoded only if it is not this one.
    pub async fn refreshed(&self) -> Result<Self> {
        if self.table().latest_version().await? == self.version() && self.is_stored().await? {
            Ok(self.clone())
        } else {
            self.table().latest().await
        }
    }

    /// The version's number.
    pub fn version(&self) -> Version {
        Version(self.0.record.version)
    }

    /// A hash of the manifest, which tells this version from the same version of another table.
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    /// When the version was committed, if it says.
    pub fn committed_at(&self) -> Option<SystemTime> {
        let time = self.0.record.timestamp.as_ref()?;
        let since_epoch = Duration::new(time.seconds.try_into().ok()?, time.nanos.clamp(0, 999_999_999) as u32);
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// The fragments, in scan order.
    pub fn fragments(&self) -> &[Fragment] {
        &self.0.fragments
    }

    /// The fragment with this id.
    pub fn fragment(&self, id: FragmentId) -> Option<&Fragment> {
        self.0.positions.get(&id).map(|&position| &self.0.fragments[position])
    }

    pub(crate) fn fragment_ids(&self) -> RoaringBitmap {
        self.fragments().iter().map(|fragment| fragment.id().0).collect()
    }

    pub(crate) fn existing(&self, id: FragmentId) -> Result<&Fragment> {
        self.fragment(id).ok_or(Error::NoSuchFragment { id, version: self.version() })
    }

    /// How many rows are not deleted.
    pub fn live_rows(&self) -> u64 {
        self.fragments().iter().map(|fragment| u64::from(fragment.live_rows())).sum()
    }

    /// The segments of every index. The fragment reuse index is not among them.
    pub fn segments(&self) -> &[IndexSegment] {
        &self.0.segments
    }

    /// The table's configuration.
    pub fn config(&self) -> &BTreeMap<String, String> {
        &self.0.record.config
    }

    /// The version that new data files get.
    pub fn file_version(&self) -> FileVersion {
        self.0.file_version
    }

    /// Whether a row keeps its id when it moves.
    pub fn has_stable_row_ids(&self) -> bool {
        self.0.record.reader_flags & flags::STABLE_ROW_IDS != 0
    }

    /// Whether blobs may name files directly, so that only their descriptors say which files are in use.
    pub fn has_managed_blobs(&self) -> bool {
        (self.0.record.reader_flags | self.0.record.writer_flags) & flags::MANAGED_BLOBS != 0
    }

    /// The branch that this version is on, unless that is the main one.
    pub fn branch(&self) -> Option<&str> {
        self.0.record.branch.as_deref()
    }

    /// The other locations that this version's files may be under.
    pub fn base_paths(&self) -> impl Iterator<Item = &Store> {
        self.0.bases.iter().filter(|(id, _)| id.is_some()).map(|(_, store)| store)
    }

    /// The highest fragment id that was ever used or reserved.
    pub(crate) fn max_fragment_id(&self) -> Option<u32> {
        self.fragments().iter().map(|fragment| fragment.id().0).max().max(self.0.record.max_fragment_id)
    }

    /// The schema after a migration to `version`, in which blobs may have gained fields.
    pub fn schema_for(&self, version: FileVersion) -> Schema {
        let schema = self.schema().without_storage_classes();
        let used =
            self.fragments().iter().flat_map(Fragment::field_ids).chain(schema.all_fields().map(|field| field.id()));
        let mut next_id = used.chain(self.0.record.max_field_id).max().map_or(0, |id| id.saturating_add(1));
        if version >= FileVersion::V2_2 { schema.with_v2_blobs(&mut next_id) } else { schema }
    }

    pub(crate) fn manifest_name(&self) -> String {
        self.table().store().name_of(&self.table().manifest_path(self.version()))
    }

    /// Where a fragment's columns are.
    pub fn files_of(&self, fragment: &Fragment) -> Result<FragmentFiles> {
        let locate = |file: &Kept<proto::DataFile>| {
            let mut located =
                DataFileRef::new(self.0.directory(file.base_id, "data")?, &file.path, file.field_ids.clone());
            located.size_bytes = Some(file.size_bytes).filter(|&size| size > 0);
            (located.columns, located.base_id) = (file.columns.clone(), file.base_id);
            Ok(located)
        };
        let files = fragment.0.files.iter().map(locate).collect::<Result<_>>()?;
        let mut files = FragmentFiles::new(files, fragment.physical_rows());
        files.bases = self.0.bases.clone();
        Ok(files)
    }

    /// The directory of a segment's files.
    pub fn directory_of(&self, segment: &IndexSegment) -> Result<Store> {
        self.0.index_directory(segment)
    }

    /// The absolute names of the transaction file, the deletion files and the directory of the reuse index.
    #[doc(hidden)]
    pub fn bookkeeping_files(&self) -> Result<Vec<String>> {
        let transaction = Some(&self.0.record.transaction_file).filter(|name| !name.is_empty());
        let transaction = transaction.map(|name| self.table().store().name_of(&format!("_transactions/{name}")));
        let mut names = Vec::from_iter(transaction);
        for fragment in self.fragments() {
            names.extend(self.deletion_file(fragment)?.map(|(store, path)| store.name_of(&path)));
        }
        if let Some(reuse) = &self.0.reuse {
            names.push(self.directory_of(&reuse.segment)?.uri());
        }
        Ok(names)
    }

    fn deletion_file(&self, fragment: &Fragment) -> Result<Option<(&Store, String)>> {
        let (Some(deletions), Some(path)) = (&fragment.0.deletions, fragment.deletion_path()) else { return Ok(None) };
        Ok(Some((self.0.base(deletions.base_id)?, path)))
    }

    /// Reads which rows of a fragment are deleted, and checks their number against the manifest.
    pub async fn deletions(&self, fragment: &Fragment) -> Result<DeletionVector> {
        let Some(record) = &fragment.0.deletions else { return Ok(DeletionVector::default()) };
        let (bytes, file) = match self.deletion_file(fragment)? {
            Some((store, path)) => (store.read(&path).await?, store.name_of(&path)),
            None => (record.inline.clone().unwrap_or_default(), self.manifest_name()),
        };
        let is_roaring = record.inline.is_some() || record.format == ROARING;
        let format = if is_roaring { DeletionFormat::Roaring } else { DeletionFormat::Arrow };
        let deleted = DeletionVector::decode(&bytes, format, fragment.physical_rows(), &file)?;
        match deleted.count() == record.count {
            true => Ok(deleted),
            false => {
                Err(Error::damaged(file, format_args!("it deletes {} rows, not {}", deleted.count(), record.count)))
            }
        }
    }

    /// Fails if the version has a feature flag that only writers need to know, and we do not.
    #[doc(hidden)]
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
        if self.0.positions.len() != self.fragments().len() {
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

    /// Lance repairs these bitmaps only while the manifest names the release that wrote them.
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

impl State {
    fn base(&self, id: Option<u32>) -> Result<&Store> {
        let unknown = || Error::damaged(self.table.store().uri(), format_args!("it has no base path {id:?}"));
        self.bases.get(&id).ok_or_else(unknown)
    }

    /// A base that is no table's root holds its files directly.
    fn directory(&self, base_id: Option<u32>, name: &str) -> Result<Store> {
        let is_plain = self.record.bases.iter().any(|base| Some(base.id) == base_id && !base.is_table_root);
        Ok(if is_plain { self.base(base_id)?.clone() } else { self.base(base_id)?.child(name)? })
    }

    pub(crate) fn index_directory(&self, segment: &IndexSegment) -> Result<Store> {
        Ok(self.directory(segment.record.base_id, "_indices")?.child(&segment.uuid().to_string())?)
    }
}

/// Some releases recorded no default version, or `legacy` over v2 files. Then the files decide.
fn default_version(record: &proto::Manifest, fragments: &[Fragment], file: &str) -> Result<FileVersion> {
    let unsupported = |format: &proto::DataFormat| Error::UnsupportedFeature {
        file: file.to_owned(),
        feature: format!("the data format {} {}", format.name, format.version),
    };
    let recorded = match &record.data_format {
        Some(format) => format.version.parse().map_err(|_| unsupported(format))?,
        None if record.writer_flags & flags::OBSOLETE_V2_MARKER != 0 => FileVersion::V2_0,
        None => FileVersion::Legacy,
    };
    let newest = || fragments.iter().flat_map(Fragment::versions).max();
    Ok(if recorded == FileVersion::Legacy || record.data_format.is_none() {
        newest().unwrap_or(recorded)
    } else {
        recorded
    })
}

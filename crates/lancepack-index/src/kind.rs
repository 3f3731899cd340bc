//! Tells what kind of index a segment is, and whether we know all of its files.

use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};

use crate::build::Family;
use crate::elements::ElementKeys;
use crate::files::file_names;
use crate::json::{JsonPath, unwrapped};
use crate::zones::Zones;
use crate::{Result, bitmap, btree, fm, inverted, minhash, rtree, vector};

/// What a segment is, as far as compaction cares.
#[derive(Clone, derive_more::Debug)]
#[debug("{name}")]
pub struct IndexKind {
    name: String,
    pub(crate) family: Option<&'static dyn Family>,
    stores_addresses: bool,
    lance_can_remap: bool,
    is_graph: bool,
    has_lost_a_key: bool,
}

/// One type of index that we can rebuild.
#[derive(Clone, Copy)]
struct KnownType {
    /// The protobuf type of the index's details, without `IndexDetails`.
    details: &'static str,
    name: &'static str,
    family: &'static dyn Family,
    /// The endings of the index's file names. Every segment of this type has a file with the first ending.
    files: &'static [&'static str],
    newest_version: i32,
    /// From this version on the index stores addresses even where row ids are stable.
    addresses_from: i32,
    /// Whether Lance translates the entries over a rewrite, both when it searches and when it extends the index.
    lance_can_remap: bool,
}

const NEVER: i32 = i32::MAX;
/// A JSON index wraps an index of another type, and numbers its versions by itself.
const JSON_VERSION: i32 = 1;

impl KnownType {
    const fn new(
        details: &'static str,
        name: &'static str,
        family: &'static dyn Family,
        files: &'static [&'static str],
    ) -> Self {
        Self { details, name, family, files, newest_version: 1, addresses_from: 1, lance_can_remap: true }
    }

    /// For a type that always stores addresses, and that only a read of the table's rows can carry over a rewrite.
    const fn rebuilt_from_rows(self) -> Self {
        Self { addresses_from: 0, lance_can_remap: false, ..self }
    }

    fn matches_files(&self, names: &[String]) -> bool {
        let is_known = |name: &String| self.files.iter().any(|ending| name.ends_with(ending));
        names.iter().any(|name| name.ends_with(self.files[0])) && names.iter().all(is_known)
    }
}

const KNOWN_TYPES: [KnownType; 12] = [
    KnownType::new("BTree", "BTREE", &btree::BTree, &[btree::DATA, btree::LOOKUP]),
    KnownType {
        newest_version: 0,
        addresses_from: 0,
        ..KnownType::new("ListElement", "LIST_ELEMENT", &btree::BTree, &[btree::DATA, btree::LOOKUP])
    },
    KnownType::new("Bitmap", "BITMAP", &bitmap::BITMAP, &[bitmap::BITMAP.file]),
    KnownType {
        newest_version: 2,
        addresses_from: 2,
        ..KnownType::new("LabelList", "LABEL_LIST", &bitmap::LABEL_LIST, &[bitmap::BITMAP.file])
    },
    KnownType::new("NGram", "NGRAM", &bitmap::NGRAM, &[bitmap::NGRAM.file]),
    KnownType { newest_version: fm::VERSION, ..KnownType::new("FM", "FM", &fm::Fm, &[fm::ENDING]) }.rebuilt_from_rows(),
    KnownType::new("ZoneMap", "ZONEMAP", &Zones::MinMax, &[Zones::MinMax.file()]).rebuilt_from_rows(),
    KnownType::new("BloomFilter", "BLOOMFILTER", &Zones::Bloom, &[Zones::Bloom.file()]).rebuilt_from_rows(),
    KnownType {
        lance_can_remap: false,
        ..KnownType::new("RTree", "RTREE", &rtree::RTree, &[rtree::NULLS, rtree::PAGES])
    },
    KnownType {
        newest_version: 3,
        addresses_from: NEVER,
        ..KnownType::new("Inverted", "INVERTED", &inverted::Inverted, &inverted::FILES)
    },
    KnownType::new("MinHashLsh", "MINHASH_LSH", &minhash::MinHash, &[minhash::SIGNATURES, minhash::BANDS]),
    KnownType {
        newest_version: 3,
        addresses_from: NEVER,
        ..KnownType::new("Vector", "VECTOR", &vector::Ivf, &[vector::INDEX, vector::AUXILIARY])
    },
];

fn type_name(type_url: &str) -> &str {
    type_url.rsplit('.').next().unwrap_or_default().trim_end_matches("IndexDetails")
}

/// The type of a segment's details in lower case, such as `btree`. A segment without details is recognised by any one
/// of its files.
pub(crate) fn details_name(segment: &IndexSegment, names: &[String]) -> Option<String> {
    let json = JsonPath::of(segment);
    let has_a_file = |known: &&KnownType| known.files.iter().any(|file| names.iter().any(|name| name.ends_with(file)));
    let by_files = KNOWN_TYPES.iter().find(has_a_file).map(|known| known.details);
    json.as_ref().map(JsonPath::target_url).or(segment.type_url()).map(type_name).or(by_files).map(str::to_lowercase)
}

impl IndexKind {
    /// Looks at a segment's details, and at its files where those do not say enough.
    pub async fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let names = file_names(snapshot, segment).await?;
        let json = JsonPath::of(segment);
        let details = json.as_ref().map(JsonPath::target_url).or(segment.type_url()).map(type_name);
        // A vector index that was declared without training has details, and no files yet.
        if details == Some("Vector") && names.is_empty() && segment.coverage().is_empty() {
            let name = vector::declared_name(segment);
            let is_graph = name.contains("HNSW");
            let stores_addresses = !snapshot.has_stable_row_ids();
            return Ok(Self {
                name,
                family: Some(&vector::Untrained),
                stores_addresses,
                lance_can_remap: true,
                is_graph,
                has_lost_a_key: false,
            });
        }
        let mut named = KNOWN_TYPES
            .iter()
            .filter(|known| details.is_none_or(|details| known.details.eq_ignore_ascii_case(details)));
        let Some(known) = named.find(|known| known.matches_files(&names)) else {
            return Ok(Self { name: Self::declared_name(segment), ..Self::damaged() });
        };
        let mut understood = unwrapped(segment).1 <= known.newest_version && !segment.is_covering();
        let mut addresses_from = known.addresses_from;
        if let Some(json) = &json {
            // A filter's bits do not show the type of the values that set them.
            let knows_values = json.recorded_type().is_some() || known.name != "BLOOMFILTER";
            understood &= segment.index_version() <= JSON_VERSION && knows_values;
            addresses_from = addresses_from.min(JSON_VERSION);
        }
        let elements = ElementKeys::of(segment);
        understood &= elements.as_ref().is_none_or(ElementKeys::is_known);
        let mut kind = Self {
            has_lost_a_key: elements.is_some_and(|keys| keys.positions(snapshot, segment).is_err()),
            name: if json.is_some() { "JSON" } else { known.name }.to_owned(),
            family: understood.then_some(known.family),
            stores_addresses: !snapshot.has_stable_row_ids() || segment.index_version() >= addresses_from,
            lance_can_remap: known.lance_can_remap,
            is_graph: false,
        };
        if known.details == "Vector" {
            let directory = snapshot.directory_of(segment)?;
            let (name, family) = match names.iter().any(|name| name == vector::AUXILIARY) {
                true => vector::describe(&FileReader::open(&directory, vector::INDEX).await?),
                false => vector::describe_legacy(&directory).await?,
            };
            kind.is_graph = name.contains("HNSW");
            kind.family = kind.family.and(family);
            kind.name = name;
        }
        Ok(kind)
    }

    /// The type of a segment, as far as the manifest tells it.
    pub fn declared_name(segment: &IndexSegment) -> String {
        let Some(details) = segment.type_url().map(type_name) else { return "UNKNOWN".to_owned() };
        let known = KNOWN_TYPES.iter().find(|known| known.details.eq_ignore_ascii_case(details));
        known.map_or(details, |known| known.name).to_uppercase()
    }

    /// The kind of a segment whose files are damaged, and which therefore cannot be remapped.
    pub fn damaged() -> Self {
        Self {
            name: "DAMAGED".into(),
            family: None,
            stores_addresses: true,
            lance_can_remap: false,
            is_graph: false,
            has_lost_a_key: false,
        }
    }

    /// The type, as pylance spells it: `BTREE`, `IVF_PQ` and so on.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the segment's entries are row addresses, which a rewrite changes, and not stable row ids.
    pub fn stores_addresses(&self) -> bool {
        self.stores_addresses
    }

    /// Whether the segment has exactly one entry for each row, so that too few entries mean damage.
    pub fn has_an_entry_for_each_row(&self) -> bool {
        self.is_remappable() && ["BTREE", "BITMAP"].contains(&self.name())
    }

    /// Whether the index links its vectors in graphs, so that adding a vector costs far more than carrying one over.
    pub fn is_graph(&self) -> bool {
        self.is_graph
    }

    /// Whether the index is a full-text index, whose bytes take far longer to write than those of other kinds.
    pub fn is_text(&self) -> bool {
        self.name() == "INVERTED"
    }

    /// Whether Lance believes each segment's entries for any row that the index covers, not only for its own rows.
    pub fn mixes_its_segments(&self) -> bool {
        self.is_remappable() && self.stores_addresses && ["INVERTED", "MINHASH_LSH"].contains(&self.name())
    }

    /// Whether the index has centroids and a quantizer, which were trained on vectors.
    pub fn is_trained(&self) -> bool {
        self.name().starts_with("IVF")
    }

    /// Whether the entries hold the values of a field that has been dropped from the elements of a list.
    pub fn has_lost_a_key(&self) -> bool {
        self.has_lost_a_key
    }

    /// Whether we know the segment's files well enough to remap the segment.
    pub fn is_remappable(&self) -> bool {
        self.family.is_some()
    }

    /// Whether the segment still answers rightly if the remap is left to readers.
    ///
    /// A graph breaks where rows were dropped, and zones describe fragments that are gone. Lance does not translate the
    /// addresses of an FM index, nor those of an R-tree when it adds rows.
    pub fn can_defer(&self, drops_rows: bool) -> bool {
        self.is_remappable() && self.lance_can_remap && !(self.is_graph && drops_rows)
    }
}

//! Tells what kind of index a segment is, and whether we know all of its files.

use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};

use crate::build::Family;
use crate::files::file_names;
use crate::json::JsonPath;
use crate::zones::Zones;
use crate::{Result, bitmap, btree, fm, inverted, minhash, vector};

/// What a segment is, as far as compaction cares.
#[derive(Clone, derive_more::Debug)]
#[debug("{name}")]
pub struct IndexKind {
    name: String,
    pub(crate) family: Option<&'static dyn Family>,
    stores_addresses: bool,
    /// Whether a remap reads the table's rows. Lance's readers then cannot do it for us.
    remap_reads_rows: bool,
    is_graph: bool,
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
        Self { details, name, family, files, newest_version: 1, addresses_from: 1 }
    }

    fn matches_files(&self, names: &[String]) -> bool {
        let is_known = |name: &String| self.files.iter().any(|ending| name.ends_with(ending));
        names.iter().any(|name| name.ends_with(self.files[0])) && names.iter().all(is_known)
    }
}

const KNOWN_TYPES: [KnownType; 10] = [
    KnownType::new("BTree", "BTREE", &btree::BTree, &[btree::DATA, btree::LOOKUP]),
    KnownType::new("Bitmap", "BITMAP", &bitmap::BITMAP, &[bitmap::BITMAP.file]),
    KnownType {
        newest_version: 2,
        addresses_from: 2,
        ..KnownType::new("LabelList", "LABEL_LIST", &bitmap::LABEL_LIST, &[bitmap::BITMAP.file])
    },
    KnownType::new("NGram", "NGRAM", &bitmap::NGRAM, &[bitmap::NGRAM.file]),
    KnownType { newest_version: fm::VERSION, addresses_from: 0, ..KnownType::new("FM", "FM", &fm::Fm, &[fm::ENDING]) },
    KnownType { addresses_from: 0, ..KnownType::new("ZoneMap", "ZONEMAP", &Zones::MinMax, &[Zones::MinMax.file()]) },
    KnownType {
        addresses_from: 0,
        ..KnownType::new("BloomFilter", "BLOOMFILTER", &Zones::Bloom, &[Zones::Bloom.file()])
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
                remap_reads_rows: false,
                is_graph,
            });
        }
        let named = KNOWN_TYPES
            .iter()
            .filter(|known| details.is_none_or(|details| known.details.eq_ignore_ascii_case(details)));
        let Some(known) = named.clone().find(|known| known.matches_files(&names)) else {
            let name = details.map_or("UNKNOWN".to_owned(), |name| {
                named.map(|known| known.name).next().unwrap_or(name).to_uppercase()
            });
            return Ok(Self { name, family: None, stores_addresses: true, remap_reads_rows: false, is_graph: false });
        };
        let (newest, addresses_from) =
            if json.is_some() { (JSON_VERSION, JSON_VERSION) } else { (known.newest_version, known.addresses_from) };
        let remap_reads_rows = known.addresses_from == 0;
        // A remap reads the indexed column itself, and not a path into it.
        let understood =
            segment.index_version() <= newest && !segment.is_covering() && !(remap_reads_rows && json.is_some());
        let mut kind = Self {
            name: if json.is_some() { "JSON" } else { known.name }.to_owned(),
            family: understood.then_some(known.family),
            stores_addresses: !snapshot.has_stable_row_ids() || segment.index_version() >= addresses_from,
            remap_reads_rows,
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

    /// The kind of a segment whose files are damaged, and which therefore cannot be remapped.
    pub fn damaged() -> Self {
        Self { name: "DAMAGED".into(), family: None, stores_addresses: true, remap_reads_rows: false, is_graph: false }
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

    /// Whether we know the segment's files well enough to remap the segment.
    pub fn is_remappable(&self) -> bool {
        self.family.is_some()
    }

    /// Whether the segment still answers rightly if the remap is left to readers.
    ///
    /// A graph breaks where rows were dropped, zones describe fragments that are gone, and Lance does not translate the
    /// addresses of an FM index.
    pub fn can_defer(&self, drops_rows: bool) -> bool {
        self.is_remappable() && !self.remap_reads_rows && !(self.is_graph && drops_rows)
    }
}

//! Tells what kind of index a segment is, and whether we know all of its files.

use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;

use crate::job::Family;
use crate::{Result, bitmap, btree, inverted, minhash, vector, zones};

/// What a segment is, as far as compaction cares.
#[derive(Clone)]
pub struct IndexKind {
    name: String,
    pub(crate) family: Option<&'static dyn Family>,
    pub(crate) stores_addresses: bool,
    is_zoned: bool,
    is_graph: bool,
}

impl std::fmt::Debug for IndexKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

struct Known {
    /// The type of its details, without `IndexDetails`.
    details: &'static str,
    name: &'static str,
    family: &'static dyn Family,
    /// How the names of its files end. The first tells it from the others.
    files: &'static [&'static str],
    newest_version: i32,
    /// From this version on it stores addresses even where row ids are stable.
    addresses_from: i32,
}

const fn known(
    details: &'static str,
    name: &'static str,
    family: &'static dyn Family,
    files: &'static [&'static str],
    versions: (i32, i32),
) -> Known {
    Known { details, name, family, files, newest_version: versions.0, addresses_from: versions.1 }
}

const NEVER: i32 = i32::MAX;
const JSON_VERSIONS: (i32, i32) = (1, 1);
const KNOWN: [Known; 9] = [
    known("BTree", "BTREE", &btree::BTree, &[btree::DATA, btree::LOOKUP], (1, 1)),
    known("Bitmap", "BITMAP", &bitmap::BITMAP, &[bitmap::BITMAP.file], (1, 1)),
    known("LabelList", "LABEL_LIST", &bitmap::BITMAP, &[bitmap::BITMAP.file], (2, 2)),
    known("NGram", "NGRAM", &bitmap::NGRAM, &[bitmap::NGRAM.file], (1, 1)),
    known("ZoneMap", "ZONEMAP", &zones::Zones::MinMax, &[zones::Zones::MinMax.file()], (1, 0)),
    known("BloomFilter", "BLOOMFILTER", &zones::Zones::Bloom, &[zones::Zones::Bloom.file()], (1, 0)),
    known(
        "Inverted",
        "INVERTED",
        &inverted::Inverted,
        &[inverted::METADATA, "_docs.lance", "_invert.lance", "_tokens.lance"],
        (3, NEVER),
    ),
    known("MinHashLsh", "MINHASH_LSH", &minhash::MinHash, &[minhash::SIGNATURES, minhash::BANDS], (1, 1)),
    known("Vector", "VECTOR", &vector::Ivf, &[vector::INDEX, vector::AUXILIARY], (3, NEVER)),
];

#[derive(Message)]
struct JsonDetails {
    #[prost(message, optional, tag = "2")]
    target: Option<TypeUrl>,
}

#[derive(Message)]
struct TypeUrl {
    #[prost(string, tag = "1")]
    url: String,
}

fn short(type_url: &str) -> &str {
    type_url.rsplit('.').next().unwrap_or_default().trim_end_matches("IndexDetails")
}

/// The files of a segment: as recorded, or else as found.
pub async fn file_names(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Vec<String>> {
    let mut names: Vec<_> = segment.files().map(|(name, _)| name.to_owned()).collect();
    if names.is_empty() {
        names = snapshot.directory_of(segment)?.names("").await?;
    }
    names.sort();
    Ok(names)
}

/// How many rows have an entry in a segment, if its kind has one for every row.
pub async fn indexed_entries(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Option<u64>> {
    let kind = IndexKind::of(snapshot, segment).await?;
    let Some(family) = kind.family.filter(|_| ["BTREE", "BITMAP"].contains(&kind.name())) else { return Ok(None) };
    family.entries(&snapshot.directory_of(segment)?, &file_names(snapshot, segment).await?).await.map(Some)
}

impl IndexKind {
    /// Looks at a segment's details, and at its files where those do not say enough.
    pub async fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let (names, outer) = (file_names(snapshot, segment).await?, segment.type_url().map(short));
        let json =
            outer.filter(|name| *name == "Json").map(|_| JsonDetails::decode(segment.details()).unwrap_or_default());
        let details =
            json.as_ref().map_or(outer, |json| Some(json.target.as_ref().map_or("", |target| short(&target.url))));
        let has_its_files = |known: &&Known| {
            let is_its = |name: &String| known.files.iter().any(|ending| name.ends_with(ending));
            names.iter().any(|name| name.ends_with(known.files[0])) && names.iter().all(is_its)
        };
        let named =
            KNOWN.iter().filter(|known| details.is_none_or(|details| known.details.eq_ignore_ascii_case(details)));
        let Some(known) = named.clone().find(has_its_files) else {
            let name = details.map_or("UNKNOWN".to_owned(), |name| {
                named.map(|known| known.name).next().unwrap_or(name).to_uppercase()
            });
            return Ok(Self { name, family: None, stores_addresses: true, is_zoned: false, is_graph: false });
        };
        let (newest, addresses_from) =
            if json.is_some() { JSON_VERSIONS } else { (known.newest_version, known.addresses_from) };
        let is_zoned = known.addresses_from == 0;
        // Zones are rebuilt from a column, and a JSON index is of a path inside one.
        let understood = segment.index_version() <= newest && !segment.is_covering() && !(is_zoned && json.is_some());
        let mut kind = Self {
            name: if json.is_some() { "JSON" } else { known.name }.to_owned(),
            family: understood.then_some(known.family),
            stores_addresses: !snapshot.has_stable_row_ids() || segment.index_version() >= addresses_from,
            is_zoned,
            is_graph: false,
        };
        if known.details == "Vector" {
            let directory = snapshot.directory_of(segment)?;
            let (name, family) = match names.iter().any(|name| name == vector::AUXILIARY) {
                true => vector::describe(&FileReader::open(&directory, vector::INDEX).await?),
                false => vector::describe_legacy(&directory).await?,
            };
            (kind.is_graph, kind.family, kind.name) = (name.contains("HNSW"), kind.family.and(family), name);
        }
        Ok(kind)
    }

    /// The type, as pylance spells it: `BTREE`, `IVF_PQ` and so on.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a [`Remapper`](crate::Remapper) can carry the segment over a rewrite.
    pub fn is_remappable(&self) -> bool {
        self.family.is_some()
    }

    /// Whether the segment still answers rightly if the remap is left to readers.
    ///
    /// A graph breaks where rows were dropped, and zones describe fragments that are gone.
    pub fn can_defer(&self, drops_rows: bool) -> bool {
        self.is_remappable() && !self.is_zoned && !(self.is_graph && drops_rows)
    }
}

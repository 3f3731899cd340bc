//! A segment without entries, to which rows can then be added as to any other. It starts a new index, or stands in for
//! a damaged segment.
//!
//! The manifest has only some of an index's settings. The other settings are taken from whichever of the segment's
//! files still open. Failing that, Lance's defaults apply, and the blank segment says so.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema};
use lancepack_core::{Error as FileError, FileVersion};
use lancepack_fragment::{FileReader, FileWriter, Schema};
use lancepack_store::{Store, Workers};
use lancepack_table::{IndexFiles, IndexSegment, Snapshot};
use prost::Message;
use roaring::RoaringBitmap;
use serde_json::{Value, json};

use crate::analyser::AnalyserDetails;
use crate::column::{IndexedColumn, innermost, item_type};
use crate::files::{in_memory, open_unless_damaged};
use crate::json::{JsonPath, unwrapped};
use crate::kind::details_name;
use crate::zones::{ZoneMapDetails, Zones};
use crate::{Error, Result, bitmap, btree, file_names, fm, inverted, minhash, rtree, vector};

/// An empty set of row addresses is a count of zero fragments.
const NO_ROWS: [u8; 4] = [0; 4];

/// The files of an empty segment, worked out and not written yet.
#[derive(Debug, Clone, Default)]
pub struct BlankSegment {
    files: Vec<BlankFile>,
    index_version: Option<i32>,
    details: Option<(String, Vec<u8>)>,
    stop_words: StopWords,
    /// How many lists each document of a full-text index lies within, if its documents are elements.
    element_levels: usize,
}

/// What is known of the words that a full-text index leaves out. Only the index's files record these stop words, which
/// decide what a search finds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StopWords {
    /// The index uses its language's stop words, or none.
    #[default]
    Standard,
    /// The index has its own list of stop words.
    Custom,
    /// The file with the settings is lost, so the blank segment gets its language's stop words.
    Unknown,
}

#[derive(Debug, Clone)]
struct BlankFile {
    name: &'static str,
    rows: RecordBatch,
    metadata: BTreeMap<&'static str, String>,
    buffer: Option<Vec<u8>>,
}

impl BlankFile {
    fn new(name: &'static str, fields: Vec<Field>) -> Self {
        let rows = RecordBatch::new_empty(Arc::new(ArrowSchema::new(fields)));
        Self { name, rows, metadata: BTreeMap::new(), buffer: None }
    }

    fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.metadata.insert(key, value.to_string());
        self
    }

    /// Sets a key of the metadata to the value that `old` has for it, or else to the given default.
    fn like(self, old: Option<&FileReader>, key: &'static str, default: impl ToString) -> Self {
        match old.and_then(|old| old.schema().metadata(key)) {
            Some(value) => self.with(key, value),
            None => self.with(key, default),
        }
    }

    /// Adds the one row of a file whose only column is of bytes.
    fn with_value(self, bytes: &[u8]) -> Self {
        let column = Arc::new(BinaryArray::from_iter_values([bytes]));
        Self { rows: RecordBatch::try_new(self.rows.schema(), vec![column]).expect("it has that one column"), ..self }
    }

    /// Adds a global buffer, whose number the metadata has under `key`.
    fn with_buffer(self, key: &'static str, bytes: &[u8]) -> Self {
        Self { buffer: Some(bytes.to_vec()), ..self.with(key, 1) }
    }

    /// Returns the file's name and size.
    async fn write(&self, directory: &Store, version: FileVersion, workers: &Workers) -> Result<(String, u64)> {
        let schema = Schema::from_arrow(&self.rows.schema())?;
        let mut writer = FileWriter::create(directory, self.name, schema, version, workers)?;
        self.metadata.iter().for_each(|(key, value)| writer.set_metadata(key, value));
        writer.write(&self.rows).await?;
        if let Some(bytes) = &self.buffer {
            writer.add_buffer(bytes.clone()).await?;
        }
        Ok((self.name.to_owned(), writer.finish().await?.size_bytes))
    }
}

fn optional(name: &str, data_type: &DataType) -> Field {
    Field::new(name, data_type.clone(), true)
}

fn required(data_type: DataType, names: &[&str]) -> Vec<Field> {
    names.iter().map(|name| Field::new(*name, data_type.clone(), false)).collect()
}

/// What is left of a damaged segment.
struct Remains<'a> {
    segment: &'a IndexSegment,
    directory: Store,
    /// The details and the version of the index, or of the one that a JSON index wraps.
    details: &'a [u8],
    version: i32,
    /// The type of the indexed values.
    values: DataType,
}

impl BlankSegment {
    /// Fails with [`Error::CannotExtend`] if the index is of a kind that we cannot build, or if its settings are lost.
    pub async fn like(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        Self::of(snapshot, segment, snapshot.directory_of(segment)?, &file_names(snapshot, segment).await?).await
    }

    /// The start of a new index. `stored` replaces values in the metadata of its files.
    pub(crate) async fn declared(
        snapshot: &Snapshot,
        segment: &IndexSegment,
        stored: &[(&'static str, String)],
    ) -> Result<Self> {
        let mut blank = Self::of(snapshot, segment, in_memory(snapshot), &[]).await?;
        for (key, value) in stored {
            blank.files.iter_mut().filter_map(|file| file.metadata.get_mut(key)).for_each(|old| old.clone_from(value));
        }
        Ok(blank)
    }

    /// `names` are the files that the segment should have in `directory`.
    async fn of(snapshot: &Snapshot, segment: &IndexSegment, directory: Store, names: &[String]) -> Result<Self> {
        let unknown =
            |what: &str| Error::cannot_extend(segment, format_args!("nothing that is left of it says {what}"));
        let json = JsonPath::of(segment);
        let kind = details_name(segment, names).ok_or_else(|| unknown("of which type it is"))?;
        let values = match (&json, IndexedColumn::of(snapshot, segment)?.data_type()) {
            (Some(json), _) => json.recorded_type().ok_or_else(|| unknown("which type its values have"))?,
            _ if kind == "listelement" => DataType::Binary,
            (None, DataType::Dictionary(_, plain)) if kind != "zonemap" => *plain,
            (None, other) => other,
        };
        let (details, version) = unwrapped(segment);
        let remains = Remains { segment, directory, details: &details, version, values };
        let is_list = item_type(&remains.values).is_some();
        let mut blank = Self::default();
        blank.files = match &*kind {
            _ if segment.is_covering() => return Err(Error::cannot_extend(segment, "it also stores other columns")),
            "btree" | "listelement" => remains.btree().await?,
            "bitmap" | "labellist" => {
                vec![remains.bitmap(kind == "labellist" || (is_list && segment.type_url().is_none()))]
            }
            "ngram" => vec![ngram()],
            "fm" => {
                let (rows, metadata) = fm::Texts::default().into_partition();
                vec![BlankFile { name: fm::FIRST_FILE, rows, metadata: metadata.into_iter().collect(), buffer: None }]
            }
            "zonemap" => vec![remains.zone_map().await?],
            "bloomfilter" => vec![remains.bloom_filter().await?],
            "rtree" => remains.rtree().await?,
            "minhashlsh" => remains.minhash().await?,
            "inverted" => {
                // The first layout had no partitions, and no current release writes it.
                blank.index_version = (segment.index_version() == 0 && json.is_none()).then_some(1);
                let file;
                (file, blank.stop_words) =
                    remains.inverted().await?.ok_or_else(|| unknown("how it cut text into words"))?;
                if AnalyserDetails::decode(remains.details).is_ok_and(|details| details.granularity == 1) {
                    blank.element_levels = innermost(&remains.values).0;
                }
                vec![if blank.element_levels > 0 { file.with("partitions", "[0]") } else { file }]
            }
            "vector" => {
                // A vector index that is yet to be trained has no files, and all of its settings in its details.
                if segment.details().is_empty() {
                    let details = vector::details_from_files(segment, &remains.directory).await?;
                    blank.details = Some(details.ok_or_else(|| unknown("its distance and its compression"))?);
                }
                Vec::new()
            }
            _ => return Err(Error::cannot_extend(segment, format_args!("lancepack does not build its type, {kind}"))),
        };
        Ok(blank)
    }

    /// What is known of the segment's stop words.
    pub fn stop_words(&self) -> StopWords {
        self.stop_words
    }

    /// The type and the bytes of the details that the segment needs, if its own do not say enough.
    pub fn details(&self) -> Option<(String, Vec<u8>)> {
        self.details.clone()
    }

    /// Writes the files under `table`, the directory of the table of `snapshot`.
    pub async fn write(&self, snapshot: &Snapshot, table: &Store, workers: &Workers) -> Result<IndexFiles> {
        let uuid = snapshot.table().randomness().uuid();
        let directory = table.child(&format!("_indices/{uuid}"))?;
        let version = snapshot.file_version().max(FileVersion::V2_0);
        let mut written = IndexFiles { uuid, files: Vec::new(), index_version: self.index_version };
        for file in &self.files {
            written.files.push(file.write(&directory, version, workers).await?);
        }
        if self.element_levels > 0 {
            let settings = FileReader::open(&directory, inverted::METADATA).await?;
            for (name, rows, metadata) in inverted::empty_partition(&settings, self.element_levels)? {
                let file = BlankFile { name, rows, metadata, buffer: None };
                written.files.push(file.write(&directory, version, workers).await?);
            }
        }
        Ok(written)
    }
}

/// A column that is read in small pieces, and is therefore not compressed.
fn uncompressed(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, false).with_metadata([("lance-encoding:compression".into(), "none".into())].into())
}

fn ngram() -> BlankFile {
    let lists = uncompressed("posting_list", DataType::Binary);
    BlankFile::new(bitmap::NGRAM.file, vec![optional("tokens", &DataType::UInt32), lists])
}

fn zone_places() -> Vec<Field> {
    required(DataType::UInt64, &["fragment_id", "zone_start", "zone_length"])
}

impl Remains<'_> {
    async fn open(&self, name: &str) -> Result<Option<FileReader>> {
        open_unless_damaged(&self.directory, name).await
    }

    fn extremes(&self) -> Vec<Field> {
        vec![optional("min", &self.values), optional("max", &self.values)]
    }

    async fn btree(&self) -> Result<Vec<BlankFile>> {
        let entries = [vec![optional("values", &self.values)], required(DataType::UInt64, &["ids"])].concat();
        let pages = [self.extremes(), required(DataType::UInt32, &["null_count", "page_idx"])].concat();
        let lookup = BlankFile::new(btree::LOOKUP, pages).with("range_partitioned", false);
        let old = self.open(btree::LOOKUP).await?;
        Ok(vec![
            BlankFile::new(btree::DATA, entries),
            lookup.like(old.as_ref(), "batch_size", btree::DEFAULT_PAGE_ROWS),
        ])
    }

    fn bitmap(&self, is_by_item: bool) -> BlankFile {
        let keys = item_type(&self.values).filter(|_| is_by_item).unwrap_or(&self.values);
        let fields = vec![optional("keys", keys), optional("bitmaps", &DataType::Binary)];
        let file = BlankFile::new(bitmap::BITMAP.file, fields).with("lance:index_stats", json!({ "num_bitmaps": 0 }));
        if is_by_item { file.with_buffer("lance:label_list_nulls", &NO_ROWS) } else { file }
    }

    async fn zone_map(&self) -> Result<BlankFile> {
        let counts = ["null_count", "nan_count", "negative_nan_count"];
        let counts = required(DataType::UInt32, &counts[..if self.version == 0 { 2 } else { 3 }]);
        let zone_rows = ZoneMapDetails::decode(self.details).ok().and_then(|details| details.rows_per_zone);
        let old = self.open(Zones::MinMax.file()).await?;
        Ok(BlankFile::new(Zones::MinMax.file(), [self.extremes(), counts, zone_places()].concat())
            .like(old.as_ref(), "rows_per_zone", zone_rows.unwrap_or(Zones::DEFAULT_ROWS.into()))
            .with_buffer("null_bitmap", &NO_ROWS))
    }

    async fn bloom_filter(&self) -> Result<BlankFile> {
        let fields = [
            zone_places(),
            required(DataType::Boolean, &["has_null"]),
            required(DataType::Binary, &["bloom_filter_data"]),
        ];
        let old = self.open(Zones::Bloom.file()).await?;
        Ok(BlankFile::new(Zones::Bloom.file(), fields.concat())
            .like(old.as_ref(), "bloomfilter_item", Zones::DEFAULT_ROWS)
            .like(old.as_ref(), "bloomfilter_probability", 0.00057)
            .with_buffer("null_bitmap", &NO_ROWS))
    }

    async fn rtree(&self) -> Result<Vec<BlankFile>> {
        let fields = rtree::schema().fields().iter().map(|field| field.as_ref().clone()).collect();
        let old = self.open(rtree::PAGES).await?;
        let pages = BlankFile::new(rtree::PAGES, fields).like(old.as_ref(), "page_size", rtree::DEFAULT_PAGE_ROWS);
        let nulls = BlankFile::new(rtree::NULLS, required(DataType::Binary, &[rtree::NULLS_COLUMN]));
        Ok(vec![pages.with("num_items", 0).with("num_pages", 0), nulls.with_value(&NO_ROWS)])
    }

    async fn minhash(&self) -> Result<Vec<BlankFile>> {
        let hashes =
            minhash::hash_count(self.segment).map_err(|problem| Error::cannot_extend(self.segment, problem))?;
        let signature = DataType::new_fixed_size_list(DataType::UInt16, hashes as i32, true);
        let id = if self.version == 0 { "_rowid" } else { "_rowaddr" };
        let old = self.open(minhash::SIGNATURES).await?;
        let id = old.as_ref().map_or(id, minhash::id_column);
        let file = |name, fields: [Field; 2]| {
            let file = BlankFile::new(name, fields.into()).with("minhash_lsh_details", hex::encode(self.details));
            file.like(old.as_ref(), "minhash_lsh_index_version", self.version)
        };
        let bands = file(
            minhash::BANDS,
            [uncompressed("band_key", DataType::UInt64), uncompressed("doc_id", DataType::UInt32)],
        )
        .with("minhash_lsh_page_rows", 4096)
        .with("minhash_lsh_num_docs", 0)
        .with_buffer("minhash_lsh_page_table_buffer", &[]);
        let mut signatures = uncompressed("signature", signature);
        signatures.metadata_mut().insert("lance-encoding:structural-encoding".into(), "fullzip".into());
        Ok(vec![bands, file(minhash::SIGNATURES, [Field::new(id, DataType::UInt64, false), signatures])])
    }

    /// The analyser's settings, if they are whole in a file that no longer opens.
    async fn params_in_remnant(&self) -> Result<Option<Value>> {
        /// The key in the file's metadata, between its length and the tag of its value.
        const KEY: &[u8] = b"\x06params\x12";
        let bytes = match self.directory.read(inverted::METADATA).await {
            Err(FileError::Missing { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let parse = |start: usize| {
            let mut rest = &bytes[start + KEY.len()..];
            let length = usize::try_from(prost::encoding::decode_varint(&mut rest).ok()?).ok()?;
            serde_json::from_slice(rest.get(..length)?).ok().filter(Value::is_object)
        };
        Ok(bytes.windows(KEY.len()).position(|window| window == KEY).and_then(parse))
    }

    async fn inverted(&self) -> Result<Option<(BlankFile, StopWords)>> {
        let details = AnalyserDetails::decode(self.details).unwrap_or_default();
        let block_len = details.block_len.unwrap_or(128);
        let format = details.posting_format.unwrap_or(self.version.max(1) as u32);
        let old = self.open(inverted::METADATA).await?;
        let stored = match old.as_ref().and_then(|old| old.schema().metadata("params")) {
            Some(params) => serde_json::from_str(params).ok(),
            None => self.params_in_remnant().await?,
        };
        let is_stored = stored.is_some();
        let params = match (stored, details.settings()) {
            (Some(params), _) => Some(params),
            (None, settings) => settings.ok().map(|settings| {
                let mut params = settings.to_params(block_len);
                params["lance_tokenizer"] = if self.values == DataType::LargeBinary { "json" } else { "text" }.into();
                params
            }),
        };
        let Some(params) = params else { return Ok(None) };
        let stop_words = match (is_stored, params["custom_stop_words"].is_null()) {
            _ if params["remove_stop_words"] == false => StopWords::Standard,
            (false, _) => StopWords::Unknown,
            (true, true) => StopWords::Standard,
            (true, false) => StopWords::Custom,
        };
        let mut file = BlankFile::new(inverted::METADATA, required(DataType::Binary, &[inverted::DELETED_FRAGMENTS]))
            .with("partitions", "[]")
            .with("params", &params)
            .with("token_set_format", "fst")
            .like(old.as_ref(), "format_version", format)
            .like(old.as_ref(), "posting_block_size", block_len)
            .like(old.as_ref(), "posting_tail_codec", if format == 1 { "fixed32_v1" } else { "varint_delta_v1" });
        if params["with_position"] == true && format > 1 {
            file = file.with("positions_codec", "packed_delta_v1").with("positions_layout", "shared_stream_v2");
        }
        let mut none = Vec::new();
        RoaringBitmap::new().serialize_into(&mut none).expect("writing to memory cannot fail");
        Ok(Some((file.with_value(&none), stop_words)))
    }
}

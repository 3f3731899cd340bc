//! Writes new partitions from rows. The postings of each step go through the external sort, which brings each term's
//! postings together.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use foldhash::HashSet;
use foldhash::quality::FixedState;
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::FileVersion;
use lancepack_fragment::FileReader;
use lancepack_store::{Sorted, Sorter};
use lancepack_table::Fragment;

use super::blocks::BlockFormat;
use super::documents::{Documents, Inverter, element_column, file_name, inverter};
use super::encoder::{ListEncoder, PositionLayout, Postings};
use super::fold::{PartitionSize, reopen};
use super::positions::PositionCodec;
use super::records::PostingRecords;
use super::tokens::DictionaryBuilder;
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_from, required_metadata};
use crate::rows::Scan;

/// What a file of posting lists says about its own encoding.
const FORMAT_KEYS: [&str; 5] =
    ["posting_block_size", "format_version", "posting_tail_codec", "positions_codec", "positions_layout"];

/// Writes the documents of the old partitions `folded` and of `fragments` as partitions numbered from `first`, and
/// returns their numbers.
///
/// `format` is a file that names the encoding of the index's posting lists.
pub(super) async fn write_partitions(
    build: &Arc<SegmentBuild>,
    metadata: &FileReader,
    format: &FileReader,
    mut folded: &[u64],
    fragments: Vec<Fragment>,
    first: u64,
) -> Result<Vec<u64>> {
    let page_bytes = build.workers.page_bytes();
    let inverter = Arc::new(inverter(&build.snapshot, &build.segment, metadata, 2 * page_bytes)?);
    let dictionary_bytes = inverter.analysers.dictionary_bytes(build.workers.threads());
    let _memory = build.reserve(page_bytes, build.sort_bytes() + 2 * page_bytes + dictionary_bytes).await?;
    let shared = inverter.clone();
    let invert = move |build: &SegmentBuild, rows| shared.invert(&rows).map_err(|problem| build.cannot_extend(problem));
    let copies = inverter.copies_of_text;
    // Each step sends each of its terms through the sort, so longer steps make less work.
    let scan = Scan { copies, ..Scan::of(fragments, 20 * build.step_bytes() / copies) };
    let mut steps = build.scan(scan, invert);
    let writer =
        PartitionWriter { build, metadata, format, inverter: &inverter, version: build.version_like(metadata) };
    let mut numbers = Vec::new();
    let mut is_done = false;
    while !is_done {
        let (documents, vocabulary) = (Documents::new(inverter.element_levels), VocabularySize::default());
        let mut partition = Partition { documents, total_tokens: 0, postings: build.workers.sorter(), vocabulary };
        while partition.size().is_below(4, build)
            && let Some(&old) = folded.split_off_first()
        {
            let (documents, mut postings) = reopen(build, old, &inverter).await?;
            while let Some(postings) = postings.try_next().await? {
                partition.add_postings(&postings)?;
            }
            partition.add(documents)?;
        }
        while !is_done && partition.size().is_below(4, build) {
            match steps.try_next().await? {
                Some(documents) => partition.add(documents)?,
                None => is_done = true,
            }
        }
        let number = first + numbers.len() as u64;
        // Lance tells from a partition that the documents are elements, so such an index always has one.
        if !partition.documents.ids.is_empty() || (is_done && number == 0 && inverter.element_levels > 0) {
            writer.write(number, partition).await?;
            numbers.push(number);
        }
    }
    Ok(numbers)
}

struct Partition {
    /// The partition's documents, without their postings, which are in the sorter.
    documents: Documents,
    total_tokens: u64,
    /// Each record is a term, with the number of a step's first document and then that step's postings.
    postings: Sorter,
    vocabulary: VocabularySize,
}

/// Estimates the size of the distinct terms from a sample, which their hashes choose.
#[derive(Default)]
struct VocabularySize {
    sample: HashSet<u64>,
    size_bytes: u64,
}

impl VocabularySize {
    fn add(&mut self, term: &[u8]) {
        // Long terms are too few, and weigh too much, to be sampled.
        let one_in = if term.len() > 256 { 1 } else { 32 };
        let hash = FixedState::default().hash_one(term);
        if hash & (one_in - 1) == 0 && self.sample.insert(hash) {
            self.size_bytes += one_in * (term.len() as u64 + 2);
        }
    }
}

impl Partition {
    fn size(&self) -> PartitionSize {
        let (documents, vocabulary_bytes) = (self.documents.ids.len() as u64, self.vocabulary.size_bytes);
        PartitionSize { documents, tokens: self.total_tokens, vocabulary_bytes }
    }

    /// Adds postings of the documents that are added next.
    fn add_postings(&mut self, records: &PostingRecords) -> Result<()> {
        let mut value = (self.documents.ids.len() as u32).to_le_bytes().to_vec();
        for (term, postings) in records.iter() {
            self.vocabulary.add(term);
            value.truncate(size_of::<u32>());
            value.extend_from_slice(postings);
            self.postings.push(term, &value)?;
        }
        Ok(())
    }

    fn add(&mut self, step: Documents) -> Result<()> {
        self.add_postings(&step.postings)?;
        self.total_tokens += step.lengths.iter().copied().map(u64::from).sum::<u64>();
        self.documents.ids.extend(step.ids);
        self.documents.elements.iter_mut().zip(step.elements).for_each(|(level, places)| level.extend(places));
        self.documents.lengths.extend(step.lengths);
        Ok(())
    }
}

struct PartitionWriter<'a> {
    build: &'a Arc<SegmentBuild>,
    metadata: &'a FileReader,
    format: &'a FileReader,
    inverter: &'a Inverter,
    version: FileVersion,
}

impl PartitionWriter<'_> {
    async fn write(&self, number: u64, partition: Partition) -> Result<()> {
        let Partition { documents, total_tokens, postings, .. } = partition;
        let (rows, lengths) = rows_of(documents);
        let dictionary = self.write_lists(number, postings.finish()?, lengths, total_tokens).await?;
        self.build.write_file(&file_name(number, "tokens"), self.version, dictionary.finish(), &[]).await?;
        let metadata = [("total_tokens", total_tokens.to_string())];
        self.build.write_file(&file_name(number, "docs"), self.version, rows, &metadata).await
    }

    async fn write_lists(
        &self,
        number: u64,
        mut sorted: Sorted,
        lengths: UInt32Array,
        total_tokens: u64,
    ) -> Result<DictionaryBuilder> {
        let lists = Lists::like(self.format, self.inverter.has_positions, lengths, total_tokens)?;
        let schema = lists.encode(&PostingRecords::default()).schema();
        let mut writer = self.build.create_for(&file_name(number, "invert"), self.version, &schema)?;
        format_of(self.format).into_iter().for_each(|(key, value)| writer.set_metadata(key, value));
        let mut dictionary = DictionaryBuilder::like(self.metadata, self.build.workers.threads());
        let step_bytes = self.build.step_bytes() / 2;
        let steps = std::iter::from_fn(move || sorted.peek().is_some().then(|| whole_terms(&mut sorted, step_bytes)));
        let mut batches = self.build.pipeline_of(stream::iter(steps).boxed(), move |_, records| {
            let lists = lists.clone();
            async move { records.map(|records| (lists.encode(&records), records)) }
        });
        while let Some((batch, records)) = batches.try_next().await? {
            let mut last = None;
            let terms = records.iter().map(|(term, _)| term).filter(|&term| last.replace(term) != Some(term));
            terms.for_each(|term| dictionary.push(term));
            writer.write(&batch).await?;
        }
        self.build.close(writer).await.map(|()| dictionary)
    }
}

/// The rows of a file of documents, and their lengths.
fn rows_of(documents: Documents) -> (RecordBatch, UInt32Array) {
    let lengths = UInt32Array::from(documents.lengths);
    let names = Vec::from_iter((0..documents.elements.len()).map(element_column));
    let mut columns: Vec<(_, ArrayRef)> =
        vec![("_rowid", Arc::new(UInt64Array::from(documents.ids))), ("_num_tokens", Arc::new(lengths.clone()))];
    for (name, places) in names.iter().zip(documents.elements) {
        columns.push((name, Arc::new(UInt32Array::from(places))));
    }
    (batch_from(columns), lengths)
}

fn format_of(file: &FileReader) -> FileMetadata {
    FORMAT_KEYS.into_iter().filter_map(|key| Some((key, file.schema().metadata(key)?.to_owned()))).collect()
}

type FileMetadata = BTreeMap<&'static str, String>;

/// The name, the rows and the metadata of each file of a first partition without documents.
pub(crate) fn empty_partition(
    metadata: &FileReader,
    element_levels: usize,
) -> Result<[(&'static str, RecordBatch, FileMetadata); 3]> {
    let has_positions = required_metadata::<serde_json::Value>(metadata, "params")?["with_position"] == true;
    let (documents, lengths) = rows_of(Documents::new(element_levels));
    let lists = Lists::like(metadata, has_positions, lengths, 0)?.encode(&PostingRecords::default());
    Ok([
        ("part_0_docs.lance", documents, [("total_tokens", "0".to_owned())].into()),
        ("part_0_invert.lance", lists, format_of(metadata)),
        ("part_0_tokens.lance", DictionaryBuilder::like(metadata, 1).finish(), FileMetadata::new()),
    ])
}

/// The next `bytes` of records, and the rest of their last term's.
fn whole_terms(sorted: &mut Sorted, bytes: u64) -> Result<PostingRecords> {
    let mut records = PostingRecords::default();
    let mut last = Vec::new();
    while let Some((term, postings)) = sorted.peek().filter(|(term, _)| records.size_bytes() < bytes || *term == last) {
        records.push(term, postings);
        if records.size_bytes() >= bytes {
            term.clone_into(&mut last);
        }
        sorted.advance()?;
    }
    Ok(records)
}

/// How the posting lists of one partition are encoded.
#[derive(Clone)]
struct Lists {
    format: BlockFormat,
    positions: PositionLayout,
    /// How many tokens each document has.
    lengths: UInt32Array,
    total_tokens: u64,
}

impl Lists {
    fn like(format: &FileReader, has_positions: bool, lengths: UInt32Array, total_tokens: u64) -> Result<Self> {
        let positions = match format.schema().metadata("positions_layout") {
            _ if !has_positions => PositionLayout::None,
            Some(_) => PositionLayout::Stream(PositionCodec::of(format)?),
            None => PositionLayout::Lists,
        };
        Ok(Self { format: BlockFormat::of(format)?, positions, lengths, total_tokens })
    }

    /// A row for each term of `records`, which are sorted.
    fn encode(&self, records: &PostingRecords) -> RecordBatch {
        let mut encoder = ListEncoder::new(self.format, self.positions, self.lengths.len() as u32, self.total_tokens);
        let has_positions = self.positions != PositionLayout::None;
        let mut list = Postings::default();
        let mut records = records.iter().peekable();
        while let Some(&(term, _)) = records.peek() {
            list.clear();
            while let Some((_, postings)) = records.next_if(|(next, _)| *next == term) {
                list.append(postings, self.lengths.values(), has_positions).expect("we encoded them");
            }
            encoder.push(&list);
        }
        batch_from(encoder.finish())
    }
}

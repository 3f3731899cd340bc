//! Writes new partitions from rows. The postings of each step go through the external sort, which brings each term's
//! postings together.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use foldhash::HashSet;
use foldhash::quality::FixedState;
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::{FileVersion, catch_panics};
use lancepack_fragment::FileReader;
use lancepack_store::{Sorted, Sorter};
use lancepack_table::Fragment;

use super::blocks::{BlockFormat, ByteListBuilder};
use super::documents::{Documents, ELEMENTS, Inverter, file_name, inverter};
use super::encoder::{ListEncoder, Postings};
use super::lists::{Renumbering, each_live_list};
use super::positions::{PositionCodec, put_position_list};
use super::records::{PostingRecords, put_postings};
use super::tokens;
use super::tokens::DictionaryBuilder;
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_from, numbers};
use crate::rows::Scan;

/// What a file of posting lists says about its own encoding.
const FORMAT_KEYS: [&str; 5] =
    ["posting_block_size", "format_version", "posting_tail_codec", "positions_codec", "positions_layout"];

/// Writes the documents of the old partitions `reopened` and of `fragments` as partitions numbered from `first`, and
/// returns their numbers.
///
/// `format` is a file that names the encoding of the index's posting lists.
pub(super) async fn write_partitions(
    build: &Arc<SegmentBuild>,
    metadata: &FileReader,
    format: &FileReader,
    reopened: &[u64],
    fragments: Vec<Fragment>,
    first: u64,
) -> Result<Vec<u64>> {
    let page_bytes = build.workers.page_bytes();
    let inverter = Arc::new(inverter(&build.snapshot, &build.segment, metadata, 2 * page_bytes)?);
    let _memory = build.reserve(page_bytes, build.sort_bytes() + 2 * page_bytes).await?;
    let shared = inverter.clone();
    let invert = move |build: &SegmentBuild, rows| shared.invert(&rows).map_err(|problem| build.cannot_extend(problem));
    let copies = inverter.copies_of_text;
    // Each step sends each of its terms through the sort, so longer steps make less work.
    let scan = Scan { copies, ..Scan::of(fragments, 20 * build.step_bytes() / copies) };
    let mut steps = build.scan(scan, invert);
    let most_vocabulary_bytes = build.workers.pool_bytes() / build.workers.threads() as u64 / tokens::COPIES;
    let writer =
        PartitionWriter { build, metadata, format, inverter: &inverter, version: build.version_like(metadata) };
    let mut numbers = Vec::new();
    let mut reopened = reopened.iter();
    let mut is_done = false;
    while !is_done {
        let (documents, vocabulary) = Default::default();
        let mut partition = Partition { documents, total_tokens: 0, postings: build.workers.sorter(), vocabulary };
        // A partition's documents are held in memory, and so are its dictionary and the posting list of one term.
        while !is_done
            && (partition.documents.ids.len() as u64) < page_bytes / 8
            && partition.total_tokens < 4 * page_bytes
            && partition.vocabulary.size_bytes < most_vocabulary_bytes
        {
            if let Some(&old) = reopened.next() {
                partition.add(reopen(build, old, &inverter).await?)?;
                continue;
            }
            match steps.try_next().await? {
                Some(documents) => partition.add(documents)?,
                None => is_done = true,
            }
        }
        if !partition.documents.ids.is_empty() {
            let number = first + numbers.len() as u64;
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
    fn add(&mut self, step: Documents) -> Result<()> {
        let mut value = (self.documents.ids.len() as u32).to_le_bytes().to_vec();
        for (term, postings) in step.postings.iter() {
            self.vocabulary.add(term);
            value.truncate(size_of::<u32>());
            value.extend_from_slice(postings);
            self.postings.push(term, &value)?;
        }
        self.total_tokens += step.lengths.iter().copied().map(u64::from).sum::<u64>();
        self.documents.ids.extend(step.ids);
        self.documents.elements.extend(step.elements);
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
        let lengths = UInt32Array::from(documents.lengths);
        let dictionary = self.write_lists(number, postings.finish()?, lengths.clone(), total_tokens).await?;
        self.build.write_file(&file_name(number, "tokens"), self.version, dictionary.finish(), &[]).await?;
        let mut columns: Vec<(_, ArrayRef)> =
            vec![("_rowid", Arc::new(UInt64Array::from(documents.ids))), ("_num_tokens", Arc::new(lengths))];
        if self.inverter.is_by_element {
            columns.push((ELEMENTS, Arc::new(UInt32Array::from(documents.elements))));
        }
        let metadata = [("total_tokens", total_tokens.to_string())];
        self.build.write_file(&file_name(number, "docs"), self.version, batch_from(columns), &metadata).await
    }

    async fn write_lists(
        &self,
        number: u64,
        mut sorted: Sorted,
        lengths: UInt32Array,
        total_tokens: u64,
    ) -> Result<DictionaryBuilder> {
        let has_positions = self.inverter.has_positions;
        let has_stream = has_positions && self.format.schema().metadata("positions_layout").is_some();
        let stream = has_stream.then(|| PositionCodec::of(self.format)).transpose()?;
        let lists = Lists { format: BlockFormat::of(self.format)?, has_positions, stream, lengths, total_tokens };
        let schema = lists.encode(&PostingRecords::default()).schema();
        let mut writer = self.build.create_for(&file_name(number, "invert"), self.version, &schema)?;
        for key in FORMAT_KEYS {
            self.format.schema().metadata(key).inspect(|value| writer.set_metadata(key, *value));
        }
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
    has_positions: bool,
    stream: Option<PositionCodec>,
    /// How many tokens each document has.
    lengths: UInt32Array,
    total_tokens: u64,
}

impl Lists {
    /// A row for each term of `records`, which are sorted.
    fn encode(&self, records: &PostingRecords) -> RecordBatch {
        let mut encoder = ListEncoder::new(self.format, self.stream, self.lengths.len() as u32, self.total_tokens);
        let mut position_lists = (self.has_positions && self.stream.is_none()).then(ByteListBuilder::default);
        let mut list = Postings::default();
        let mut records = records.iter().peekable();
        while let Some(&(term, _)) = records.peek() {
            list.clear();
            while let Some((_, postings)) = records.next_if(|(next, _)| *next == term) {
                list.append(postings, self.lengths.values(), self.has_positions).expect("we encoded them");
            }
            encoder.push(&list);
            if let Some(lists) = &mut position_lists {
                let mut gaps = &list.positions[..];
                let of_each_document = list.frequencies.iter().filter_map(|&count| gaps.split_off(..count as usize));
                of_each_document.for_each(|gaps| put_position_list(lists, gaps));
            }
        }
        batch_from(encoder.finish(position_lists.map(ByteListBuilder::finish)))
    }
}

/// The live documents of a partition, under their new ids. It reads the whole partition into memory.
pub(super) async fn reopen(build: &Arc<SegmentBuild>, partition: u64, inverter: &Inverter) -> Result<Documents> {
    let docs = build.open(&file_name(partition, "docs")).await?;
    let (batch, is_live) = build.translate(&docs, &docs.read(0..docs.rows()).await?, "_rowid")?;
    let mut documents = Documents {
        ids: numbers::<UInt64Type>(&docs, &batch, "_rowid")?.to_vec(),
        lengths: numbers::<UInt32Type>(&docs, &batch, "_num_tokens")?.to_vec(),
        ..Default::default()
    };
    if inverter.is_by_element {
        documents.elements = numbers::<UInt32Type>(&docs, &batch, ELEMENTS)?.to_vec();
    }
    let mut renumbering = Renumbering::default();
    renumbering.extend(&is_live, &documents.lengths);

    let lists = build.open(&file_name(partition, "invert")).await?;
    let mut records = Vec::new();
    let mut buffer = Vec::new();
    each_live_list(&lists, &lists.read(0..lists.rows()).await?, &renumbering, |list| {
        put_postings(&mut buffer, list, inverter.has_positions).map(|()| records.push(buffer.clone()))
    })?;

    let dictionary = build.open(&file_name(partition, "tokens")).await?;
    let batch = dictionary.read(0..dictionary.rows()).await?;
    let name_list = |token: &str, row: u32| {
        let record = std::mem::take(records.get_mut(row as usize)?);
        documents.postings.push(token.as_bytes(), &record);
        Some(())
    };
    catch_panics(|| tokens::each_token(&batch, name_list).ok_or("its tokens do not match the posting lists"))
        .map_err(|problem| dictionary.damaged(problem))?;
    Ok(documents)
}

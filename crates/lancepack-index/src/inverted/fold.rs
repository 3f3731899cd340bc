//! Folds old partitions into a new one. Each partition repeats the words of the others and costs every search
//! something, and folding one costs its size. So a partition stays apart only while it is far larger than the rest.

use std::sync::Arc;

use arrow::datatypes::{UInt32Type, UInt64Type};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::catch_panics;
use lancepack_fragment::FileReader;

use super::documents::{Documents, Inverter, element_column, file_name};
use super::lists::{Renumbering, each_live_list, steps};
use super::records::{PostingRecords, put_postings};
use super::tokens;
use crate::Result;
use crate::build::{SegmentBuild, live_rows};
use crate::files::{metadata_value, numbers};

/// A partition is folded once it has at most this many times the documents of all smaller ones and the new rows.
/// Segments merge at half this ratio, so the partitions of segments that merge are folded too.
const TIER_RATIO: u64 = 16;
/// Folding a partition with fewer documents than this costs next to nothing.
const FEW_DOCUMENTS: u64 = 32_768;

/// What decides whether a partition fits in memory while it is written: its documents are held, and so are its
/// dictionary and the posting list of one term.
#[derive(Clone, Copy, Default)]
pub(super) struct PartitionSize {
    pub documents: u64,
    pub tokens: u64,
    pub vocabulary_bytes: u64,
}

impl PartitionSize {
    /// Whether this is less than so many `quarters` of a full partition.
    pub(super) fn is_below(self, quarters: u64, build: &SegmentBuild) -> bool {
        let workers = &build.workers;
        let most_vocabulary_bytes = workers.pool_bytes() / workers.threads() as u64 / tokens::COPIES;
        4 * self.documents < quarters * (workers.page_bytes() / 8)
            && self.tokens < quarters * workers.page_bytes()
            && 4 * self.vocabulary_bytes < quarters * most_vocabulary_bytes
    }

    async fn of(build: &SegmentBuild, partition: u64) -> Result<Self> {
        let docs = build.open(&file_name(partition, "docs")).await?;
        let tokens = match metadata_value(&docs, "total_tokens")? {
            Some(tokens) => tokens,
            // Older releases did not record the count. An occurrence takes about a byte.
            None => build.open(&file_name(partition, "invert")).await?.size_bytes(),
        };
        let vocabulary_bytes = build.open(&file_name(partition, "tokens")).await?.size_bytes();
        Ok(Self { documents: docs.rows().into(), tokens, vocabulary_bytes })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            documents: self.documents + other.documents,
            tokens: self.tokens.saturating_add(other.tokens),
            vocabulary_bytes: self.vocabulary_bytes + other.vocabulary_bytes,
        }
    }
}

/// Which of the old `partitions` to fold with the new rows. Together they leave room in one partition.
pub(super) async fn choose(build: &SegmentBuild, partitions: &[u64]) -> Result<Vec<u64>> {
    let sizes = Vec::from_iter(partitions.iter().map(|&partition| PartitionSize::of(build, partition)));
    let sizes: Vec<_> = stream::iter(sizes).buffered(build.from.concurrency(1)).try_collect().await?;
    let mut by_size = Vec::from_iter(sizes.into_iter().zip(partitions));
    by_size.sort_by_key(|(size, _)| size.documents);
    let new_rows = live_rows(&build.additions.fragments);
    let (mut smaller, mut count) = (PartitionSize::default(), 0);
    for (position, &(size, _)) in by_size.iter().enumerate() {
        if !smaller.plus(size).is_below(3, build) {
            break;
        }
        if size.documents <= FEW_DOCUMENTS.max(TIER_RATIO * (new_rows + smaller.documents)) {
            count = position + 1;
        }
        smaller = smaller.plus(size);
    }
    let mut folded = Vec::from_iter(by_size[..count].iter().map(|&(_, &partition)| partition));
    folded.sort_unstable();
    Ok(folded)
}

/// The live documents of a partition under their new ids, without postings, and then the postings in steps.
pub(super) async fn reopen(
    build: &Arc<SegmentBuild>,
    partition: u64,
    inverter: &Inverter,
) -> Result<(Documents, BoxStream<'static, Result<PostingRecords>>)> {
    let docs = build.open(&file_name(partition, "docs")).await?;
    let mut documents = Documents::new(inverter.element_levels);
    let mut renumbering = Renumbering::default();
    let mut batches = build.translated(&docs, build.steps(&docs).await?.0, "_rowid");
    while let Some((batch, is_live)) = batches.try_next().await? {
        let lengths = numbers::<UInt32Type>(&docs, &batch, "_num_tokens")?;
        renumbering.extend(&is_live, lengths);
        documents.lengths.extend(lengths);
        documents.ids.extend(numbers::<UInt64Type>(&docs, &batch, "_rowid")?);
        for (level, places) in documents.elements.iter_mut().enumerate() {
            places.extend(numbers::<UInt32Type>(&docs, &batch, &element_column(level))?);
        }
    }

    let lists = build.open(&file_name(partition, "invert")).await?;
    let (steps, largest_bytes) = steps(build, &lists).await?;
    let dictionary = build.open(&file_name(partition, "tokens")).await?;
    let terms = TermsOfLists::read(build, &dictionary, lists.rows(), largest_bytes).await?;
    let (shared, has_positions) = (Arc::new((lists, renumbering, terms)), inverter.has_positions);
    let postings = build.pipeline(steps, move |_, rows| {
        let shared = shared.clone();
        async move {
            let (lists, renumbering, terms) = &*shared;
            let (mut records, mut buffer, mut row) = (PostingRecords::default(), Vec::new(), rows.start);
            each_live_list(lists, &lists.read(rows).await?, renumbering, |list| {
                put_postings(&mut buffer, list, has_positions)?;
                terms.get(row).inspect(|term| records.push(term, &buffer));
                row += 1;
                Some(())
            })?;
            Ok(records)
        }
    });
    Ok((documents, postings))
}

/// The term of each posting list. pylance numbers them as it meets them, and not in their order.
struct TermsOfLists {
    text: Vec<u8>,
    spans: Vec<Option<(u32, u32)>>,
    _memory: lancepack_store::Reserved,
}

impl TermsOfLists {
    /// Also reserves the memory for steps through the lists, of which the largest has `step_bytes`.
    async fn read(build: &SegmentBuild, dictionary: &FileReader, lists: u32, step_bytes: u64) -> Result<Self> {
        /// A posting of about a byte is decoded to three numbers and its positions, and then encoded again.
        const COPIES_OF_LIST: u64 = 16;
        let batch = dictionary.read(0..dictionary.rows()).await?;
        let held_bytes = tokens::text_bytes(&batch).saturating_add(12 * u64::from(lists));
        let huge_bytes = if step_bytes > build.step_bytes() { COPIES_OF_LIST * step_bytes } else { 0 };
        let _memory = build.workers.reserve_input(held_bytes.saturating_add(huge_bytes), build.job()).await?;
        let (mut text, mut spans) = (Vec::new(), vec![None; lists as usize]);
        let name_list = |token: &str, row: u32| {
            *spans.get_mut(row as usize)? = Some((text.len().try_into().ok()?, token.len() as u32));
            text.extend_from_slice(token.as_bytes());
            Some(())
        };
        catch_panics(|| tokens::each_token(&batch, name_list).ok_or("its tokens do not match the posting lists"))
            .map_err(|problem| dictionary.damaged(problem))?;
        Ok(Self { text, spans, _memory })
    }

    fn get(&self, list: u32) -> Option<&[u8]> {
        self.spans[list as usize].map(|(start, length)| &self.text[start as usize..][..length as usize])
    }
}

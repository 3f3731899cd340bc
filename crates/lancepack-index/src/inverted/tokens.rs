//! The dictionary from tokens to the rows of their posting lists.

use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::*;
use arrow::datatypes::{UInt32Type, UInt64Type};
use fst::Streamer;
use lancepack_core::catch_panics;
use lancepack_fragment::FileReader;
use lancepack_rows::Survivors;
use roaring::RoaringBitmap;

use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_from, batch_of, filtered, numbers};

const AUTOMATON: &str = "_token_fst_bytes";
/// A dictionary is one value, which is held as it is read or built, as an array, and as the encoder's copies of that.
pub(super) const COPIES: u64 = 7;
/// How many tokens go to the thread that builds a dictionary at a time.
const TOKENS_PER_CHUNK: usize = 1024;

/// Writes the dictionary without the tokens whose lists are gone.
pub(super) async fn remove(build: &SegmentBuild, name: &str, file: &FileReader, unused: &RoaringBitmap) -> Result<()> {
    let batch = file.read(0..file.rows()).await?;
    let survivors = Survivors::without(unused);
    let renumber = |old: u32| survivors.position(old);
    let batch = match batch.column_by_name(AUTOMATON) {
        Some(bytes) => from_automaton(file, bytes, renumber)?,
        None => {
            let new: Vec<_> =
                numbers::<UInt32Type>(file, &batch, "_token_id")?.iter().map(|&old| renumber(old)).collect();
            let is_live: BooleanArray = new.iter().map(|new| Some(new.is_some())).collect();
            let ids = UInt32Array::from_iter_values(new.into_iter().flatten());
            filtered(file, &batch, &is_live, &[("_token_id", Arc::new(ids))])?
        }
    };
    let mut writer = build.create(name, file)?;
    writer.write(&batch).await?;
    build.finish(writer, file, None).await
}

fn from_automaton(file: &FileReader, bytes: &ArrayRef, renumber: impl Fn(u32) -> Option<u32>) -> Result<RecordBatch> {
    let rebuild = || {
        let old = fst::Map::new(bytes.as_binary::<i64>().value(0))?;
        old.as_fst().verify()?;
        let mut stream = old.stream();
        let mut new = Automaton::default();
        while let Some((token, id)) = stream.next() {
            if let Some(id) = renumber(id as u32) {
                new.insert(token, id)?;
            }
        }
        Ok::<_, fst::Error>(new)
    };
    batch_of(file, &catch_panics(rebuild).map_err(|problem| file.damaged(problem))?.columns())
}

/// How long the tokens of a dictionary are together.
pub(super) fn text_bytes(batch: &RecordBatch) -> u64 {
    let lengths = batch.column_by_name("_token_total_length").and_then(|sum| sum.as_primitive_opt::<UInt64Type>());
    lengths.and_then(|lengths| lengths.iter().next()?).unwrap_or(batch.get_array_memory_size() as u64)
}

/// Calls `visit` with each token of a dictionary and the row of its list. It returns `None` if the dictionary is
/// broken, and may panic then too.
pub(super) fn each_token(batch: &RecordBatch, mut visit: impl FnMut(&str, u32) -> Option<()>) -> Option<()> {
    let Some(bytes) = batch.column_by_name(AUTOMATON) else {
        let tokens = batch.column_by_name("_token")?.as_string_opt::<i32>()?;
        let rows = batch.column_by_name("_token_id")?.as_primitive_opt::<UInt32Type>()?;
        return tokens.iter().zip(rows).try_for_each(|(token, row)| visit(token?, row?));
    };
    let map = fst::Map::new(bytes.as_binary_opt::<i64>()?.iter().next()??).ok()?;
    map.as_fst().verify().ok()?;
    let mut stream = map.stream();
    while let Some((token, row)) = stream.next() {
        visit(str::from_utf8(token).ok()?, row.try_into().ok()?)?;
    }
    Some(())
}

/// A finite-state transducer from tokens to their ids, being built.
struct Automaton {
    builder: fst::MapBuilder<Vec<u8>>,
    tokens: u32,
    total_length: u64,
}

impl Default for Automaton {
    fn default() -> Self {
        Self { builder: fst::MapBuilder::memory(), tokens: 0, total_length: 0 }
    }
}

impl Automaton {
    fn insert(&mut self, token: &[u8], id: u32) -> fst::Result<()> {
        self.tokens += 1;
        self.total_length += token.len() as u64;
        self.builder.insert(token, id.into())
    }

    fn columns(self) -> Vec<(&'static str, ArrayRef)> {
        let bytes = self.builder.into_inner().expect("writing to memory cannot fail");
        vec![
            (AUTOMATON, Arc::new(LargeBinaryArray::from_iter_values([bytes]))),
            ("_token_next_id", Arc::new(UInt32Array::from(vec![self.tokens]))),
            ("_token_total_length", Arc::new(UInt64Array::from(vec![self.total_length]))),
        ]
    }
}

/// A new dictionary, whose tokens are numbered in their order.
enum Dictionary {
    Automaton(Box<Automaton>),
    /// Older indices have a row for each token.
    Rows(StringBuilder),
}

impl Dictionary {
    /// An empty dictionary, of the kind that an index's metadata names.
    fn like(metadata: &FileReader) -> Self {
        match metadata.schema().metadata("token_set_format") {
            Some("fst") => Self::Automaton(Box::default()),
            _ => Self::Rows(StringBuilder::new()),
        }
    }

    /// Adds a token, which must sort after those before it.
    fn push(&mut self, token: &[u8]) {
        match self {
            Self::Automaton(automaton) => automaton.insert(token, automaton.tokens).expect("the tokens ascend"),
            Self::Rows(tokens) => tokens.append_value(String::from_utf8_lossy(token)),
        }
    }

    fn finish(self) -> RecordBatch {
        batch_from(match self {
            Self::Automaton(automaton) => automaton.columns(),
            Self::Rows(mut tokens) => {
                let ids = UInt32Array::from_iter_values(0..tokens.len() as u32);
                vec![("_token", Arc::new(tokens.finish())), ("_token_id", Arc::new(ids))]
            }
        })
    }
}

/// Builds a dictionary on a second thread, since that takes about as long as encoding the posting lists does.
pub(super) struct DictionaryBuilder {
    /// The dictionary, while no thread is adding to it.
    idle: Option<Dictionary>,
    working: Option<JoinHandle<Dictionary>>,
    chunk: BinaryBuilder,
    has_spare_thread: bool,
}

impl DictionaryBuilder {
    pub(super) fn like(metadata: &FileReader, threads: usize) -> Self {
        let idle = Some(Dictionary::like(metadata));
        Self { idle, working: None, chunk: BinaryBuilder::new(), has_spare_thread: threads > 1 }
    }

    /// Adds a token, which must sort after those before it.
    pub(super) fn push(&mut self, token: &[u8]) {
        self.chunk.append_value(token);
        if self.chunk.len() == TOKENS_PER_CHUNK {
            let job = self.next_job();
            match self.has_spare_thread {
                true => self.working = Some(std::thread::spawn(job)),
                false => self.idle = Some(job()),
            }
        }
    }

    pub(super) fn finish(mut self) -> RecordBatch {
        self.next_job()().finish()
    }

    /// Waits until the previous chunk has been added, and returns the job that adds the current chunk.
    fn next_job(&mut self) -> impl FnOnce() -> Dictionary + use<> {
        let joined =
            self.working.take().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        let mut dictionary = joined.or(self.idle.take()).expect("it is in one of the two");
        let tokens = self.chunk.finish();
        move || {
            tokens.iter().flatten().for_each(|token| dictionary.push(token));
            dictionary
        }
    }
}

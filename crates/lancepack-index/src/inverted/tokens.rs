//! The dictionary from tokens to the rows of their posting lists.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::UInt32Type;
use fst::Streamer;
use lancepack_core::catch_panics;
use lancepack_fragment::FileReader;
use roaring::RoaringBitmap;

use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, filtered, numbers};
use lancepack_fragment::Survivors;

const AUTOMATON: &str = "_token_fst_bytes";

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
            filtered(
                file,
                &batch,
                &is_live,
                &[("_token_id", Arc::new(UInt32Array::from_iter_values(new.into_iter().flatten())))],
            )?
        }
    };
    let mut writer = build.create(name, file)?;
    writer.write(&batch).await?;
    build.finish(writer, file, None).await
}

fn from_automaton(file: &FileReader, bytes: &ArrayRef, renumber: impl Fn(u32) -> Option<u32>) -> Result<RecordBatch> {
    let mut tokens = 0;
    let mut total_length = 0;
    let rebuild = || {
        let old = fst::Map::new(bytes.as_binary::<i64>().value(0))?;
        old.as_fst().verify()?;
        let mut stream = old.stream();
        let mut new = fst::MapBuilder::memory();
        while let Some((token, id)) = stream.next() {
            if let Some(id) = renumber(id as u32) {
                new.insert(token, id.into())?;
                tokens += 1;
                total_length += token.len() as u64;
            }
        }
        new.into_inner()
    };
    let automaton = catch_panics(rebuild).map_err(|problem| file.damaged(problem))?;
    let columns: [(_, ArrayRef); 3] = [
        (AUTOMATON, Arc::new(LargeBinaryArray::from_iter_values([automaton]))),
        ("_token_next_id", Arc::new(UInt32Array::from(vec![tokens]))),
        ("_token_total_length", Arc::new(UInt64Array::from(vec![total_length]))),
    ];
    batch_of(file, &columns)
}

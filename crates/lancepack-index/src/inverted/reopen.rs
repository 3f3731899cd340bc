//! Reads a small partition back as documents, to which new ones can be added without tokenising the old ones again.

use std::sync::Arc;

use arrow::datatypes::{UInt32Type, UInt64Type};
use lancepack_core::catch_panics;

use super::blocks::put_varint;
use super::documents::{Documents, ELEMENTS, Inverter};
use super::encoder::Postings;
use super::layout::file_name;
use super::lists::{Renumbering, each_live_list};
use super::tokens;
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::numbers;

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
        documents.postings.extend((!record.is_empty()).then(|| (token.into(), record)));
        Some(())
    };
    catch_panics(|| tokens::each_token(&batch, name_list).ok_or("its tokens do not match the posting lists"))
        .map_err(|problem| dictionary.damaged(problem))?;
    Ok(documents)
}

/// Replaces `out` by the list as [`Documents`] holds it. It returns `None` if the list is broken.
fn put_postings(out: &mut Vec<u8>, list: &Postings, has_positions: bool) -> Option<()> {
    out.clear();
    let mut last = 0;
    let mut positions = &list.positions[..];
    for (&document, &frequency) in list.documents[..list.count].iter().zip(&list.frequencies) {
        put_varint(out, document.checked_sub(std::mem::replace(&mut last, document))?.into());
        put_varint(out, frequency.into());
        if has_positions {
            positions.split_off(..frequency as usize)?.iter().for_each(|&gap| put_varint(out, gap.into()));
        }
    }
    Some(())
}

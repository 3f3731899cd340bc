//! Reads columns in a way that avoids the faults of the codec.
//!
//! The codec miscounts the nulls of a struct above a list when one read spans pages with and without nulls. It panics
//! when a read of a list of packed structs or blobs finds only empty lists. And it does not know [fixed-size lists of
//! structs](super::fixed_lists) together with other lists or across pages, nor how to join the
//! [dictionaries](super::dictionary) of pages that use most of their keys.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_core::catch_panics;
use lancepack_store::Source;

use super::decode::decode;
use super::dictionary::{self, has_narrow_keys};
use super::page::{Layout, Page};
use super::{FileColumns, fixed_lists, full_zip, wide_keys};
use crate::ranges::ranges_within;
use crate::{Error, Field, Result, nested};

/// The layout of a page of lists of packed structs, if some of the lists are null or empty.
fn sparse_packed_lists(page: &Page) -> Option<&FullZipLayout> {
    let Layout::Structural(Structure::FullZipLayout(layout)) = &page.layout else { return None };
    let is_packed =
        matches!(layout.value_compression.as_ref()?.compression, Some(Compression::VariablePackedStruct(_)));
    (is_packed && layout.num_visible_items < layout.num_items).then_some(layout)
}

/// `rows` as the pages of `leaf` number them. Under a fixed-size list of structs, each row is several.
fn stored_rows(file: &FileColumns, leaf: &Field, rows: &[Range<u32>]) -> Result<Vec<Range<u32>>> {
    let too_long =
        |_| Error::UnsupportedFile { file: file.source.name(), feature: "2^32 structs in one column".into() };
    let repeats = u32::try_from(file.column(leaf)?.rows()).map_err(too_long)? / file.rows().max(1) as u32;
    Ok(rows.iter().map(|range| range.start * repeats..range.end * repeats).collect())
}

/// Each page of a leaf that has some of the stored `rows`, with the stored rows that it spans.
fn touched_pages(file: &FileColumns, leaf: &Field, rows: &[Range<u32>]) -> Result<Vec<(Page, Range<u32>)>> {
    let column = file.column(leaf)?;
    let mut end = 0;
    let locate = |page: Page| {
        end += page.rows as u32;
        let span = end - page.rows as u32..end;
        (page, span)
    };
    let is_touched = |(_, span): &(Page, Range<u32>)| ranges_within(rows, span.clone()).any(|range| !range.is_empty());
    Ok(column.pages.into_iter().map(locate).filter(is_touched).collect())
}

/// Whether reading `rows` of `field` at once could meet one of the faults.
pub(crate) fn is_needed(file: &FileColumns, field: &Field, rows: &[Range<u32>]) -> Result<bool> {
    let is_list = |field: &Field| !field.is_leaf() && !matches!(field.data_type, DataType::Struct(_));
    let has_lists = field.descendants().any(is_list);
    // Before version 2.1, the pages of a nested column cannot be read apart.
    if !(file.version.is_structural() || field.is_leaf()) || !(has_lists || field.contains_narrow_keys()) {
        return Ok(false);
    }
    if fixed_lists::mixes_with_lists(field) {
        return Ok(true);
    }
    for leaf in field.leaves() {
        let pages = touched_pages(file, leaf, &stored_rows(file, leaf, rows)?)?;
        let differ =
            pages.windows(2).any(|pair| pair[0].0.layout.layers().get(1..) != pair[1].0.layout.layers().get(1..));
        if (differ && has_lists)
            || (pages.len() > 1 && (has_narrow_keys(leaf) || fixed_lists::repeats(field) > 1))
            || pages.iter().any(|(page, _)| sparse_packed_lists(page).is_some() || wide_keys::is_wide_page(leaf, page))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads each page of each leaf by itself, and puts the field together from those.
pub(crate) async fn read(file: &FileColumns, field: &Field, rows: &[Range<u32>]) -> Result<ArrayRef> {
    let damaged = |problem| file.source.damaged(problem);
    let as_lists = field.with_maps_as_lists();
    let mut parts = Vec::new();
    for leaf in field.leaves() {
        let part = as_lists.pruned(&|other| other.id() == leaf.id()).expect("the leaf is the field's own");
        let expanded = fixed_lists::expanded_field(&part);
        let rows = stored_rows(file, leaf, rows)?;
        let mut pieces = Vec::new();
        for (page, span) in touched_pages(file, leaf, &rows)? {
            let rows: Vec<_> = ranges_within(&rows, span.clone()).filter(|range| !range.is_empty()).collect();
            pieces.extend(read_page(file, &expanded, &page, span, rows).await?);
        }
        let joined = match has_narrow_keys(leaf) {
            true => dictionary::join(&expanded, &pieces, damaged)?,
            false => catch_panics(|| nested::concat(&expanded.data_type, &pieces)).map_err(damaged)?,
        };
        let array = catch_panics(|| fixed_lists::contract(&part, &joined)).map_err(damaged)?;
        parts.push((part, array));
    }
    let parts: Vec<_> = parts.iter().map(|(part, array)| (part, array.clone())).collect();
    let count = rows.iter().map(Range::len).sum();
    if parts.iter().any(|(_, array)| array.len() != count) {
        return Err(damaged(format!("column {:?} has the wrong length", field.name())));
    }
    catch_panics(|| nested::merge(field, &parts, count)).map_err(damaged)
}

/// Reads `rows`, counted from the page's start. If no row has a value, also reads a row that has one, and then drops
/// that row.
async fn read_page(
    file: &FileColumns,
    part: &Field,
    page: &Page,
    span: Range<u32>,
    mut rows: Vec<Range<u32>>,
) -> Result<Vec<ArrayRef>> {
    let mut extra = None;
    if let Some(layout) = sparse_packed_lists(page)
        && first_with_value(&file.source, page, layout, &rows).await?.is_none()
        && let Some(row) = first_with_value(&file.source, page, layout, &[0..span.len() as u32; 1]).await?
    {
        let position = rows.partition_point(|range| range.start < row);
        extra = Some(rows[..position].iter().map(Range::len).sum());
        rows.insert(position, row..row + 1);
    }
    let rows: Vec<_> = rows.into_iter().map(|range| span.start + range.start..span.start + range.end).collect();
    let array = if wide_keys::is_wide_page(part.leaves()[0], page) {
        let wide = decode(file, &[wide_keys::with_wide_keys(part)], &rows).await?.remove(0);
        wide_keys::narrow(&file.source, part, wide)?
    } else {
        decode(file, std::slice::from_ref(part), &rows).await?.remove(0)
    };
    Ok(match extra {
        Some(extra) => vec![array.slice(0, extra), array.slice(extra + 1, array.len() - extra - 1)],
        None => vec![array],
    })
}

async fn first_with_value(
    source: &Source,
    page: &Page,
    layout: &FullZipLayout,
    rows: &[Range<u32>],
) -> Result<Option<u32>> {
    let span = rows[0].start..rows[rows.len() - 1].end;
    let Some(starts) = full_zip::row_starts(source, page, span.start.into()..span.end.into()).await? else {
        return Ok(None);
    };
    let word_bytes = u64::from(layout.bits_rep.saturating_add(layout.bits_def).div_ceil(8));
    let base = page.buffers[0].start;
    for row in rows.iter().flat_map(Range::clone) {
        let bytes = starts[(row - span.start) as usize]..starts[(row - span.start) as usize + 1];
        // Most rows without a value are a single word of levels, and need not be read.
        let might_have = bytes.end - bytes.start > word_bytes;
        if might_have
            && full_zip::values(&source.read(base + bytes.start..base + bytes.end).await?, layout).next().is_some()
        {
            return Ok(Some(row));
        }
    }
    Ok(None)
}

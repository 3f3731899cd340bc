//! Follows rows down a nested field of a version 2.0 file, to the items that they have in one of its columns.

use std::ops::Range;
use std::sync::Arc;

use lancepack_core::FileVersion;

use crate::file::array_layout::as_lists;
use crate::file::{Branch, FileColumns};
use crate::ranges::ranges_within;
use crate::schema::stored_fields;
use crate::splice::StoredEnds;
use crate::{Field, FragmentFiles, FragmentReader, Result};

/// Ascending ranges of a column's rows.
type Rows = Arc<[Range<u32>]>;

/// The column of `branch` as a fragment of its own, and the rows in it that belong to `rows`.
///
/// Returns `None` for all branches of `field` or for none. The branches must agree, since only this path keeps the
/// items of null lists.
pub(super) async fn locate(
    reader: &FragmentReader,
    field: &Field,
    branch: &Branch,
    mut rows: Rows,
) -> Result<Option<(Arc<FragmentReader>, Rows)>> {
    let Some(file) = file_to_follow(reader, field)? else { return Ok(None) };
    let lists: Vec<_> = branch.path.descendants().take(branch.depth).filter(|field| field.is_list()).collect();
    for list in lists {
        rows = items_of(file, list, &rows).await?.into();
    }
    let column = file.only(&branch.stored)?;
    let count = u32::try_from(column.rows()).ok().filter(|&count| rows.last().is_none_or(|last| last.end <= count));
    let count = count.ok_or_else(|| wrong_length(file, field))?;
    Ok(Some((Arc::new(FragmentReader { layout: FragmentFiles::new(Vec::new(), count), files: vec![column] }), rows)))
}

/// The version 2.0 file that has all of `field`, if we know how its lists are laid out.
fn file_to_follow<'a>(reader: &'a FragmentReader, field: &Field) -> Result<Option<&'a FileColumns>> {
    let stored = stored_fields(std::slice::from_ref(field), FileVersion::V2_0);
    let index = reader.file_of(field.leaves()[0]);
    let Some(file) = index.map(|index| &reader.files[index]) else { return Ok(None) };
    let is_here = |field: &&Field| file.has(field) && (!field.is_leaf() || reader.file_of(field) == index);
    // The place of a blob's bytes depends on more than its column.
    if file.version != FileVersion::V2_0 || field.has_blobs() || !stored.iter().all(is_here) {
        return Ok(None);
    }
    for list in stored.into_iter().filter(|field| field.is_list()) {
        let pages = file.column(list)?.pages;
        let items = pages.iter().try_fold(0u32, |sum, page| sum.checked_add(as_lists(page)?.0.try_into().ok()?));
        if items.is_none() {
            return Ok(None);
        }
    }
    Ok(Some(file))
}

async fn items_of(file: &FileColumns, list: &Field, rows: &[Range<u32>]) -> Result<Vec<Range<u32>>> {
    let mut found: Vec<Range<u32>> = Vec::new();
    let mut first_row = 0u32;
    let mut first_item = 0;
    for page in file.column(list)?.pages {
        let (items, null_adjustment) = as_lists(&page).expect("the layout was checked");
        let end = u32::try_from(u64::from(first_row) + page.rows).map_err(|_| wrong_length(file, list))?;
        let rows: Vec<_> = ranges_within(rows, first_row..end).filter(|rows| !rows.is_empty()).collect();
        let mut keep = |span: Range<u64>| match (found.last_mut(), first_item + span.start as u32) {
            _ if span.is_empty() => {}
            (Some(last), start) if last.end == start => last.end = first_item + span.end as u32,
            (_, start) => found.push(start..first_item + span.end as u32),
        };
        match (&rows[..], &page.buffers[..]) {
            ([], _) => {}
            ([all], _) if all.len() as u64 == page.rows => keep(0..items),
            (_, [ends]) => {
                let ends = file.source.read(ends.clone()).await?;
                let ends = StoredEnds::checked(&ends, null_adjustment, page.rows, items);
                let ends = ends.ok_or_else(|| wrong_length(file, list))?;
                rows.iter().for_each(|rows| keep(ends.span(rows)));
            }
            _ => return Err(wrong_length(file, list)),
        }
        first_row = end;
        first_item += items as u32;
    }
    if rows.last().is_some_and(|last| last.end > first_row) {
        return Err(wrong_length(file, list));
    }
    Ok(found)
}

pub(super) fn wrong_length(file: &FileColumns, field: &Field) -> crate::Error {
    file.source.damaged(format!("the lists of {:?} and their items disagree", field.name()))
}

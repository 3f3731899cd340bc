//! Compares a rewritten fragment with its sources, value by value, through the reference codec.

use arrow::array::{Array, ArrayRef};
use lancepack_store::Workers;

use super::Slice;
use crate::blob::Locator;
use crate::descriptor::{Descriptor, descriptors};
use crate::{Error, Field, FragmentFiles, FragmentReader, Result, nested};

/// Fails unless the rows of `rewritten` are those of `slices`, in every one of `fields`, blobs included.
pub async fn check_rewrite(
    fields: &[Field],
    slices: &[Slice],
    rewritten: FragmentFiles,
    workers: &Workers,
) -> Result<()> {
    let new = FragmentReader::open(rewritten).await?;
    let differs = |field: &Field, row: u32| Error::RewriteDiffers {
        file: new.files.first().map(|file| file.source.name()).unwrap_or_default(),
        column: field.name().to_owned(),
        row: row.into(),
    };
    let mut first_row = 0;
    for slice in slices {
        let old = FragmentReader::open((*slice.fragment).clone()).await?;
        for field in fields {
            let one = std::slice::from_ref(field);
            let mut row = first_row;
            for batch in old.batches(one, &slice.rows, workers.page_bytes() / 2).await? {
                let _memory =
                    workers.reserve(batch.memory_bytes(6), format!("comparing column {:?}", field.name())).await?;
                let before = old.read(one, &batch.rows).await?.remove(0);
                let end = row + before.len() as u32;
                let after = new.read(one, std::slice::from_ref(&(row..end))).await?.remove(0);
                if !same(field, (&old, &before), (&new, &after), workers).await? {
                    return Err(differs(field, row));
                }
                row = end;
            }
        }
        first_row += slice.row_count() as u32;
    }
    match fields.first() {
        Some(field) if first_row != new.layout.physical_rows => Err(differs(field, first_row)),
        _ => Ok(()),
    }
}

type Side<'a> = (&'a FragmentReader, &'a ArrayRef);

async fn same(field: &Field, old: Side<'_>, new: Side<'_>, workers: &Workers) -> Result<bool> {
    let mut old_leaves = Vec::new();
    let mut new_leaves = Vec::new();
    for ((leaf, mut before), (_, mut after)) in
        nested::leaves(field, old.1).into_iter().zip(nested::leaves(field, new.1))
    {
        if leaf.is_blob() {
            let pairs: Vec<_> = descriptors(&before).zip(descriptors(&after)).collect();
            let mut locators = (Locator::new(old.0, leaf), Locator::new(new.0, leaf));
            for pair in pairs {
                let same = match pair {
                    (Some(a), Some(b)) => same_blob(&mut locators, &a, &b, workers).await?,
                    (a, b) => a == b,
                };
                if !same {
                    return Ok(false);
                }
            }
            // The descriptors differ because the blobs moved. Their bytes agree, so the comparison now ignores them.
            after = if before.len() == after.len() { before.clone() } else { after };
        } else if let arrow::datatypes::DataType::Dictionary(_, values) = &leaf.data_type {
            // A null may be a null key or a key to a null.
            let plain = |array: &ArrayRef| arrow::compute::cast(array, values).map_err(|error| old.0.damaged(error));
            before = plain(&before)?;
            after = plain(&after)?;
        }
        old_leaves.push(before);
        new_leaves.push(after);
    }
    let plain = field.map_leaves(&mut |leaf| match &leaf.data_type {
        arrow::datatypes::DataType::Dictionary(_, values) => leaf.retyped((**values).clone()),
        _ => leaf.clone(),
    });
    let rebuild = |side: Side, leaves: Vec<ArrayRef>| {
        nested::with_leaves(&plain, side.1, &mut leaves.into_iter()).map_err(|error| side.0.damaged(error))
    };
    Ok(rebuild(old, old_leaves)?.to_data() == rebuild(new, new_leaves)?.to_data())
}

async fn same_blob(
    locators: &mut (Locator<'_>, Locator<'_>),
    a: &Descriptor,
    b: &Descriptor,
    workers: &Workers,
) -> Result<bool> {
    if a.is_reference() && b.is_reference() {
        return Ok((&a.uri, a.position, a.size) == (&b.uri, b.position, b.size));
    }
    let (old, a) = locators.0.locate(a).await?;
    let (new, b) = locators.1.locate(b).await?;
    let length = a.end - a.start;
    if length != b.end - b.start {
        return Ok(false);
    }
    for offset in (0..length).step_by(workers.page_bytes() as usize) {
        let end = length.min(offset + workers.page_bytes());
        if old.read(a.start + offset..a.start + end).await? != new.read(b.start + offset..b.start + end).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

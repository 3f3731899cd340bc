//! Finds out how many stored bytes some rows take, from the offsets of pages and the descriptors of blobs.
//!
//! Rows may differ in size by any factor, so their share of the rows says little about their share of the bytes.

use std::collections::HashMap;
use std::ops::Range;

use arrow::datatypes::DataType;

use crate::blob::Locator;
use crate::data_types::fixed_width;
use crate::descriptor::{Descriptor, MANAGED, MANAGED_WITH_BASE, descriptors};
use crate::size::{self, total_bytes};
use crate::{Field, FragmentReader, Result, nested};

/// A column is measured in at most about this many blocks, whose rows count as equal.
const MOST_BLOCKS: u64 = 1 << 16;
/// About this much of a column of descriptors is read at a time.
const DESCRIPTOR_BATCH_BYTES: u64 = 1 << 20;

/// What some rows take on disk.
#[derive(Debug, Clone, Default)]
pub struct RowWeight {
    /// Their bytes in the data files and in the sidecars of those.
    pub own_bytes: u64,
    /// Their bytes in each file of managed blobs, by its absolute name. Other fragments may share such a file.
    pub managed_bytes: HashMap<String, u64>,
}

impl Field {
    /// The most that one value takes on disk, unless values differ in size.
    pub fn fixed_bytes(&self) -> Option<u64> {
        fn of(data_type: &DataType) -> Option<u64> {
            match data_type {
                DataType::Struct(members) => members.iter().map(|member| of(member.data_type())).sum(),
                DataType::FixedSizeList(item, count) => of(item.data_type())?.checked_mul(*count as u64),
                DataType::Dictionary(keys, _) => of(keys),
                DataType::Null | DataType::Boolean => Some(0),
                other => fixed_width(other).map(|width| width as u64),
            }
        }
        of(&self.data_type)
    }
}

impl FragmentReader {
    /// What ascending `rows` of `fields` take. Decodes no value but the descriptors of these rows' blobs.
    pub async fn weigh(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<RowWeight> {
        let mut weight = self.weigh_blobs(fields, rows).await?;
        let all = 0..u64::from(self.layout.physical_rows);
        let share_of_rows = crate::ranges::row_count(rows) as f64 / all.end.max(1) as f64;
        for field in fields {
            let stored_bytes = self.stored_bytes(std::slice::from_ref(field), fields.len()).1;
            let block_bytes = (stored_bytes / all.end.max(1)).max((stored_bytes + 16 * all.end) / MOST_BLOCKS);
            let mut columns = Vec::new();
            let paged = field.pruned(&|leaf| !leaf.is_blob()).filter(|paged| paged.fixed_bytes().is_none());
            for (index, file) in self.files.iter().enumerate() {
                if let Some(part) = paged.as_ref().and_then(|paged| self.part_in(index, paged)) {
                    columns.extend(size::measure_stored(file, &part, block_bytes).await?);
                }
            }
            let of_rows = rows.iter().map(|range| total_bytes(&columns, range.start.into()..range.end.into()) as f64);
            let share = match total_bytes(&columns, all.clone()) {
                0 => share_of_rows,
                total => of_rows.sum::<f64>() / total as f64,
            };
            weight.own_bytes = weight.own_bytes.saturating_add((share * stored_bytes as f64) as u64);
        }
        Ok(weight)
    }

    /// What the blobs of ascending `rows` of `fields` take. An external blob takes nothing of the table's.
    pub async fn weigh_blobs(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<RowWeight> {
        let mut weight = RowWeight::default();
        for field in Vec::from_iter(fields.iter().filter_map(|field| field.pruned(&Field::is_blob))) {
            for batch in self.batches(std::slice::from_ref(&field), rows, DESCRIPTOR_BATCH_BYTES).await? {
                let array = self.read_survivors(&field, &batch.rows).await?;
                for (leaf, array) in nested::leaves(&field, &array) {
                    let locator = Locator::new(self, leaf);
                    descriptors(&array).flatten().try_for_each(|blob| weight.add(&locator, &blob))?;
                }
            }
        }
        Ok(weight)
    }
}

impl RowWeight {
    fn add(&mut self, locator: &Locator, blob: &Descriptor) -> Result<()> {
        let total = match blob.kind {
            _ if !blob.is_reference() => &mut self.own_bytes,
            MANAGED | MANAGED_WITH_BASE if let Some((store, path)) = locator.file_of(blob)? => {
                self.managed_bytes.entry(store.name_of(&path)).or_default()
            }
            _ => return Ok(()),
        };
        *total = total.saturating_add(blob.size);
        Ok(())
    }
}

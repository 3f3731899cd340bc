//! The column type in which posting lists and positions are stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;

/// A column of lists of byte strings, being written.
pub(super) struct ByteListBuilder {
    pub bytes: Vec<u8>,
    item_ends: Vec<i64>,
    list_ends: Vec<i32>,
}

impl Default for ByteListBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), item_ends: vec![0], list_ends: vec![0] }
    }
}

impl ByteListBuilder {
    pub(super) fn end_item(&mut self) {
        self.item_ends.push(self.bytes.len() as i64);
    }

    pub(super) fn end_list(&mut self) {
        self.list_ends.push(self.item_ends.len() as i32 - 1);
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.item_ends[..])
    }

    pub(super) fn list_offsets(&self) -> OffsetBuffer<i32> {
        OffsetBuffer::new(self.list_ends.clone().into())
    }

    pub(super) fn items(&mut self) -> ArrayRef {
        let ends = OffsetBuffer::new(std::mem::take(&mut self.item_ends).into());
        Arc::new(LargeBinaryArray::new(ends, std::mem::take(&mut self.bytes).into(), None))
    }

    pub(super) fn finish(mut self) -> ArrayRef {
        let items = self.items();
        list(OffsetBuffer::new(self.list_ends.into()), items)
    }
}

pub(super) fn list(offsets: OffsetBuffer<i32>, items: ArrayRef) -> ArrayRef {
    Arc::new(ListArray::new(Arc::new(Field::new_list_field(items.data_type().clone(), true)), offsets, items, None))
}

//! Whole rows as bytes, which is how they go through the external sort.
//!
//! Arrow's row format would do, but it escapes every value so that rows compare, at several times the cost. Here a range
//! of an array's values is written as: whether any is null, and if so a byte for each; then the lengths, if they vary;
//! then the values' own bytes, or the range of each child.

mod decode;
mod encode;
mod layout;

pub(crate) use self::decode::Decoder;
pub(crate) use self::encode::Encoder;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::buffer::NullBuffer;
    use arrow::compute::take;
    use arrow::datatypes::{Field, Int16Type};

    use super::*;

    #[test]
    fn rows_of_every_layout_come_back_in_the_order_of_their_records() {
        let lists = || [Some(vec![Some(1), None]), None, Some(vec![]), Some(vec![Some(4); 300]), Some(vec![Some(5)])];
        let flags: ArrayRef = Arc::new(BooleanArray::from(vec![Some(true), Some(true), None, Some(false), Some(true)]));
        let text = [Some("a".into()), Some("é".repeat(200)), None, Some(String::new()), Some("e".into())];
        let pairs = [Some(vec![Some(0), Some(1)]), None, Some(vec![None, Some(5)]), Some(vec![Some(6); 2]), None];
        let names = StringArray::from(vec!["v", "w", "x", "y"]);
        let mut columns: Vec<ArrayRef> = vec![
            flags,
            Arc::new(NullArray::new(5)),
            Arc::new(Decimal128Array::from(vec![1, 2, 3, 4, 5])),
            Arc::new(StringArray::from_iter(text.clone())),
            Arc::new(LargeStringArray::from_iter(text)),
            Arc::new(FixedSizeBinaryArray::try_from_iter([b"ab", b"cd", b"ef", b"gh", b"ij"].into_iter()).unwrap()),
            Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(lists())),
            Arc::new(LargeListArray::from_iter_primitive::<Int16Type, _, _>(lists())),
            Arc::new(FixedSizeListArray::from_iter_primitive::<Int16Type, _, _>(pairs, 2)),
            Arc::new(
                MapArray::new_from_strings(["a", "b", "c", "d"].into_iter(), &names, &[0, 1, 1, 3, 3, 4]).unwrap(),
            ),
        ];
        let fields = columns.iter().map(|column| Field::new("member", column.data_type().clone(), true)).collect();
        let nulls = NullBuffer::from(vec![true, true, true, false, true]);
        columns.push(Arc::new(StructArray::new(fields, columns.clone(), Some(nulls))));

        let order = UInt32Array::from(vec![3, 0, 2, 1, 0]);
        for column in columns.iter().map(|column| column.slice(1, 4)) {
            let encoder = Encoder::new(&column.to_data()).unwrap();
            let mut records = Vec::new();
            order.values().iter().for_each(|&row| encoder.write(row as usize..row as usize + 1, &mut records));
            let mut decoder = Decoder::new(column.data_type()).unwrap();
            let mut records = &records[..];
            order.iter().for_each(|_| decoder.read(1, &mut records));
            assert_eq!(&make_array(decoder.finish().unwrap()), &take(&column, &order, None).unwrap());
            assert!(records.is_empty());
        }
    }
}

//! Values as bytes that sort as Lance orders the values: null first, and floats by their sign and bits.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};

pub(crate) struct Keys {
    data_type: DataType,
    converter: RowConverter,
}

impl Keys {
    pub(crate) fn new(stored_type: &DataType) -> Result<Self, ArrowError> {
        let data_type = if let DataType::Dictionary(_, plain) = stored_type { plain } else { stored_type }.clone();
        Ok(Self { converter: RowConverter::new(vec![SortField::new(data_type.clone())])?, data_type })
    }

    pub(crate) fn encode(&self, values: &ArrayRef) -> Result<Rows, ArrowError> {
        // A value that does not convert must fail the build, and not become null.
        let options = CastOptions { safe: false, ..Default::default() };
        self.converter.convert_columns(&[cast_with_options(values, &self.data_type, &options)?])
    }

    pub(crate) fn none(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    /// Appends a key that [`encode`](Self::encode) made.
    pub(crate) fn push(&self, keys: &mut Rows, key: &[u8]) {
        keys.push(self.converter.parser().parse(key));
    }

    pub(crate) fn decode(&self, keys: &Rows) -> Result<ArrayRef, ArrowError> {
        Ok(self.converter.convert_rows(keys)?.remove(0))
    }
}

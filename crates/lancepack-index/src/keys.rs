//! Values as bytes that sort as Lance orders the values: null first, and floats by their sign and bits.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, LargeBinaryBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

/// The key of a string is this byte and then the string, and the key of a null is empty.
const NOT_NULL: u8 = 1;

pub(crate) struct Keys {
    data_type: DataType,
    /// Arrow's row format, for all but strings. It would cut those into padded blocks, which a key alone does not need.
    converter: Option<RowConverter>,
}

impl Keys {
    pub(crate) fn new(stored_type: &DataType) -> Result<Self, ArrowError> {
        let data_type = if let DataType::Dictionary(_, plain) = stored_type { plain } else { stored_type }.clone();
        let converter = match data_type {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => None,
            _ => Some(RowConverter::new(vec![SortField::new(data_type.clone())])?),
        };
        Ok(Self { converter, data_type })
    }

    /// The key of each value.
    pub(crate) fn encode(&self, values: &ArrayRef) -> Result<LargeBinaryArray, ArrowError> {
        let values = convert(values, &self.data_type)?;
        if let Some(converter) = &self.converter {
            return as_bytes(&converter.convert_columns(&[values])?.try_into_binary()?);
        }
        let strings = as_bytes(&values)?;
        let most_bytes = strings.offsets().lengths().map(|length| 1 + length).sum();
        let mut keys = LargeBinaryBuilder::with_capacity(values.len(), most_bytes);
        for string in &strings {
            if string.is_some() {
                keys.write_all(&[NOT_NULL])?;
            }
            keys.append_value(string.unwrap_or_default());
        }
        Ok(keys.finish())
    }

    /// The values of keys that [`encode`](Self::encode) made.
    pub(crate) fn decode(&self, keys: &LargeBinaryArray) -> Result<ArrayRef, ArrowError> {
        if let Some(converter) = &self.converter {
            let parser = converter.parser();
            return Ok(converter.convert_rows(keys.iter().flatten().map(|key| parser.parse(key)))?.remove(0));
        }
        let mut strings = LargeBinaryBuilder::with_capacity(keys.len(), keys.value_data().len());
        keys.iter().flatten().for_each(|key| strings.append_option(key.strip_prefix(&[NOT_NULL])));
        convert(&strings.finish(), &self.data_type)
    }
}

/// A value that does not convert must fail the build, and not become null.
fn convert(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, data_type, &CastOptions { safe: false, ..Default::default() })
}

fn as_bytes(values: &dyn Array) -> Result<LargeBinaryArray, ArrowError> {
    Ok(convert(values, &DataType::LargeBinary)?.as_binary().clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, StringArray};

    use super::*;

    #[test]
    fn keys_ascend_with_their_values_and_give_them_back() {
        let texts = [Some("cut off"), None, Some(""), Some("\0"), Some("a"), Some("a\0"), Some("ab"), Some("é")];
        let texts: ArrayRef = Arc::new(StringArray::from(texts.to_vec()).slice(1, texts.len() - 1));
        let types = [DataType::Utf8, DataType::LargeUtf8, DataType::Binary, DataType::LargeBinary, DataType::Utf8View];
        let floats = Float64Array::from(vec![None, Some(-1.0), Some(-0.0), Some(0.0), Some(f64::NAN)]);
        let strings = types.iter().map(|data_type| convert(&texts, data_type).unwrap());
        for values in strings.chain([Arc::new(floats) as ArrayRef]) {
            let codec = Keys::new(values.data_type()).unwrap();
            let keys = codec.encode(&values).unwrap();
            assert!(keys.iter().is_sorted_by(|a, b| a < b));
            assert_eq!(&codec.decode(&keys).unwrap(), &values);
        }
    }
}

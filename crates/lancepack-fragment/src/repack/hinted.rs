//! Compresses the chunks of a column whose metadata says how, with the compressors that Lance would choose.

use arrow::array::ArrayRef;
use lance_encoding::compression as codec;
use lance_encoding::data::DataBlock;
use lance_encoding::encodings::logical::primitive::miniblock::{MAX_MINIBLOCK_VALUES, MiniBlockCompressionContext};
use lance_encoding::format::pb21::CompressiveEncoding;
use lancepack_core::catch_panics;

use super::chunks::ChunkWriter;
use super::decode::Problem;
use crate::Field;

/// The compressors cut chunks of up to this many values, whatever their levels.
pub(super) fn chunk_values() -> usize {
    *MAX_MINIBLOCK_VALUES as usize
}

/// Adds `values`, which have no nulls, to `writer`, and returns the encoding that they have there.
pub(super) fn write(values: ArrayRef, leaf: &Field, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
    catch_panics(|| -> Result<_, Problem> {
        let leaf = leaf.to_codec();
        let hints = codec::field_metadata_params(&leaf);
        let data = DataBlock::from_array(values);
        let fixed_width = codec::try_uncompressed_fixed_width_miniblock(&data, &hints)
            .or_else(|| codec::try_byte_stream_split_miniblock(&data, &hints))
            .or_else(|| codec::try_fixed_u8_rle_miniblock(&data, &hints))
            .or_else(|| codec::try_bitpacking_miniblock(&data))
            .or_else(|| codec::try_raw_fixed_width_miniblock(&data));
        let compressor = match fixed_width {
            Some(compressor) => compressor,
            None => codec::try_variable_width_miniblock(&leaf, &data, &hints)?.ok_or("no compressor takes it")?,
        };
        let compressor = codec::finalize_miniblock_compressor(&data, compressor, &hints)?;
        let context = MiniBlockCompressionContext::new(writer.level_buffers() as u64, writer.is_2_2, false);
        let (compressed, encoding) = compressor.compress(context, data)?;
        // Each buffer has its parts of all chunks end to end.
        let mut buffers: Vec<&[u8]> = compressed.data.iter().map(AsRef::as_ref).collect();
        writer.reserve(buffers.iter().map(|buffer| buffer.len()).sum());
        let mut written = 0;
        for chunk in &compressed.chunks {
            let parts =
                buffers.iter_mut().zip(&chunk.buffer_sizes).map(|(rest, &size)| rest.split_off(..size as usize));
            let parts: Vec<_> = parts.collect::<Option<_>>().ok_or("a compressed chunk is cut short")?;
            let values = chunk.num_values(written, compressed.num_values);
            writer.push(values as usize, &parts);
            written += values;
        }
        Ok(encoding.try_into()?)
    })
}

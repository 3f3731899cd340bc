//! Decodes the repetition and definition levels of an input page.

use arrow::buffer::{Buffer, ScalarBuffer};
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::compression::BlockDecompressor;
use lance_encoding::format::pb21::CompressiveEncoding;

use super::decode::{Decoded, Problem, block_decompressor};
use super::level_chunks::run_lengths;
use super::nesting::{Nesting, Numbering, RowLevels};
use super::shape::LEVELS;

enum Method {
    /// Long lists have a level for each of their many items, so we expand runs straight into bytes.
    Runs,
    Codec(Box<dyn BlockDecompressor>),
}

/// Decodes one kind of level.
struct Stream {
    method: Method,
    /// What each stored level stands for.
    meanings: Vec<u8>,
    /// Whether `meanings` maps each level to itself.
    is_identity: bool,
}

impl Stream {
    fn new(encoding: &CompressiveEncoding, meanings: Vec<u8>) -> Result<Self, Problem> {
        let method =
            if *encoding == run_lengths(16) { Method::Runs } else { Method::Codec(block_decompressor(encoding)?) };
        Ok(Self { method, is_identity: meanings.iter().copied().eq(0..meanings.len() as u8), meanings })
    }

    /// Puts `count` levels in `out`, which is empty, and returns the highest as it was stored.
    fn decode(&self, buffer: Buffer, count: usize, out: &mut Vec<u8>) -> Result<u16, Problem> {
        let Method::Codec(decompressor) = &self.method else {
            return Ok(self.expand_runs(&buffer, count, out).ok_or("the runs of levels are wrong")?);
        };
        let block = decompressor.decompress(Some(LanceBuffer::from(buffer)), count as u64)?;
        let words: ScalarBuffer<u16> = Decoded::checked(block, LEVELS, count)?.bytes.into();
        let highest = words.iter().fold(0, |highest, &level| level.max(highest));
        match self.is_identity {
            _ if usize::from(highest) >= self.meanings.len() => return Err("a level is too high".into()),
            true => out.extend(words.iter().map(|&level| level as u8)),
            // Most often there is just one level besides 0, and a multiplication vectorises where a lookup does not.
            false if highest <= 1 => {
                let meaning = self.meanings[1];
                out.extend(words.iter().map(|&level| (level as u8).wrapping_mul(meaning)));
            }
            false => out.extend(words.iter().map(|&level| self.meanings[usize::from(level)])),
        }
        Ok(highest)
    }

    /// The buffer has the size of the runs' levels, those levels, and a byte for the length of each run.
    fn expand_runs(&self, buffer: &[u8], count: usize, out: &mut Vec<u8>) -> Option<u16> {
        let (size, runs) = buffer.split_first_chunk()?;
        let (levels, lengths) = runs.split_at_checked(u64::from_le_bytes(*size).try_into().ok()?)?;
        let total: usize = lengths.iter().copied().map(usize::from).sum();
        (levels.len() == 2 * lengths.len() && total == count).then_some(())?;
        out.resize(count, 0);
        let mut rest = &mut out[..];
        let mut highest = 0;
        for (level, &length) in levels.as_chunks().0.iter().copied().map(u16::from_le_bytes).zip(lengths) {
            let run = rest.split_off_mut(..length.into())?;
            if level > 0 {
                run.fill(*self.meanings.get(usize::from(level))?);
                highest = highest.max(level);
            }
        }
        Some(highest)
    }
}

pub(super) struct LevelDecoder {
    repetition: Option<Stream>,
    definition: Option<Stream>,
}

impl LevelDecoder {
    pub(super) fn new(
        nesting: &Nesting,
        layers: &[i32],
        repetition: Option<&CompressiveEncoding>,
        definition: Option<&CompressiveEncoding>,
    ) -> Result<Self, Problem> {
        let Numbering { full_levels, .. } = nesting.numbering_of(layers).ok_or("the layers are not the field's")?;
        Ok(Self {
            repetition: repetition
                .map(|encoding| Stream::new(encoding, (0..=nesting.row_start()).collect()))
                .transpose()?,
            definition: definition.map(|encoding| Stream::new(encoding, full_levels)).transpose()?,
        })
    }

    /// Replaces `levels` with the `count` levels in the given buffers.
    pub(super) fn decode(
        &self,
        repetition: Option<Buffer>,
        definition: Option<Buffer>,
        count: usize,
        levels: &mut RowLevels,
    ) -> Result<(), Problem> {
        levels.truncate(0);
        levels.count = count;
        if let Some((stream, buffer)) = self.repetition.as_ref().zip(repetition) {
            stream.decode(buffer, count, &mut levels.repetition)?;
        }
        if let Some((stream, buffer)) = self.definition.as_ref().zip(definition)
            && stream.decode(buffer, count, &mut levels.definition)? == 0
        {
            levels.definition.clear();
        }
        Ok(())
    }
}

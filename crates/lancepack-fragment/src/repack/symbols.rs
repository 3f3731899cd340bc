//! Compresses strings with a table of FSST symbols that Lance's codec has chosen.
//!
//! Each step depends on the length of the symbol before, so a processor mostly waits. Here several stretches of strings
//! take their steps in turn, and no step branches on what it finds.

use std::hint::select_unpredictable;

const LANES: usize = 4;
/// This code says that the next byte stands for itself.
const ESCAPE: u8 = 255;
/// A table is a word whose first byte counts the symbols, a word for each symbol, and a byte for each one's length.
const WORD_BYTES: usize = 8;
const LONG_SLOTS: usize = 1 << 10;
/// The slots for each two bytes, and then those for a string's last byte.
const PAIRS: usize = 1 << 16;
const SHORT_SLOTS: usize = PAIRS + (1 << 8);

/// What to write for the bytes at hand, and how many of them that stands for.
#[derive(Clone, Copy)]
struct Code {
    code: u8,
    length: u8,
}

/// A symbol of three bytes or more.
#[derive(Clone, Copy)]
struct LongSymbol {
    bytes: u64,
    mask: u64,
    code: Code,
}

pub(super) struct Symbols {
    long: Box<[LongSymbol; LONG_SLOTS]>,
    short: Box<[Code; SHORT_SLOTS]>,
}

/// How far one stretch of strings is.
#[derive(Clone, Copy)]
struct Lane {
    row: usize,
    end_row: usize,
    read: usize,
    /// Where the current string ends.
    end: usize,
    written: usize,
}

/// The bytes of each symbol of a table, as a little-endian word, and how many of those count.
pub(crate) fn symbols_of(table: &[u8]) -> impl Iterator<Item = (u64, u8)> {
    let (words, lengths) = table[WORD_BYTES..].split_at(WORD_BYTES * usize::from(table[0]));
    words.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).zip(lengths.iter().copied())
}

/// FSST's own hash of the first three bytes. A table is built so that its long symbols have distinct hashes.
#[inline]
fn slot_of(word: u64) -> usize {
    let product = (word & 0xff_ffff) * 2_971_215_073;
    (product ^ product >> 15) as usize % LONG_SLOTS
}

#[cold]
fn padded_word(bytes: &[u8]) -> u64 {
    lancepack_core::wire::little_endian(bytes)
}

impl Symbols {
    pub(super) fn parse(table: &[u8]) -> Self {
        let mut symbols: Vec<_> =
            symbols_of(table).zip(0..ESCAPE).map(|((word, length), code)| (word, Code { code, length })).collect();
        // A longer symbol takes the place of a shorter one.
        symbols.sort_by_key(|(_, code)| code.length);
        let escape = Code { code: ESCAPE, length: 1 };
        let mut long = Box::new([LongSymbol { bytes: 1, mask: 0, code: escape }; LONG_SLOTS]);
        let mut short = vec![escape; SHORT_SLOTS];
        for (bytes, code) in symbols {
            match code.length {
                1 => short.iter_mut().skip(usize::from(bytes as u8)).step_by(1 << 8).for_each(|slot| *slot = code),
                2 => short[usize::from(bytes as u16)] = code,
                3..=8 => long[slot_of(bytes)] = LongSymbol { bytes, mask: u64::MAX >> (64 - 8 * code.length), code },
                _ => {}
            }
        }
        Self { long, short: short.try_into().ok().expect("it has that length") }
    }

    /// Writes the code for the longest symbol that the rest of the lane's string starts with.
    #[inline(always)]
    fn step(&self, lane: &mut Lane, bytes: &[u8], out: &mut [u8]) {
        let rest = &bytes[lane.read..];
        let word = rest.first_chunk().map_or_else(|| padded_word(rest), |word| u64::from_le_bytes(*word));
        let left = lane.end - lane.read;
        let long = &self.long[slot_of(word)];
        let short = select_unpredictable(left > 1, usize::from(word as u16), PAIRS + usize::from(word as u8));
        let is_long = (word & long.mask == long.bytes) & (usize::from(long.code.length) <= left);
        let Code { code, length } = select_unpredictable(is_long, long.code, self.short[short]);
        // The byte after the code counts only if the code is an escape.
        out[lane.written..lane.written + 2].copy_from_slice(&[code, word as u8]);
        lane.written += 1 + usize::from(code == ESCAPE);
        lane.read += usize::from(length);
    }

    /// Compresses the strings that `offsets`, from 0 on, delimit in `bytes`. Returns their new offsets and bytes.
    pub(super) fn compress(&self, offsets: &[i64], bytes: &[u8]) -> (Vec<i64>, Vec<u8>) {
        let rows = offsets.len() - 1;
        let first_rows: [usize; LANES + 1] = std::array::from_fn(|lane| match lane {
            LANES => rows,
            _ => offsets[..rows].partition_point(|&offset| (offset as usize) < bytes.len() / LANES * lane),
        });
        // Each lane writes to a region of its own, with room for an escape before every byte.
        let mut out = vec![0; 2 * bytes.len()];
        let mut ends = vec![0; offsets.len()];
        let mut lanes: [Lane; LANES] = std::array::from_fn(|lane| {
            let (row, end_row) = (first_rows[lane], first_rows[lane + 1]);
            let read = offsets[row] as usize;
            Lane { row, end_row, read, end: offsets[end_row.min(row + 1)] as usize, written: 2 * read }
        });
        let mut has_more = |lane: &mut Lane| {
            while lane.read == lane.end && lane.row < lane.end_row {
                lane.row += 1;
                ends[lane.row] = lane.written as i64;
                lane.end = offsets[lane.end_row.min(lane.row + 1)] as usize;
            }
            lane.read < lane.end
        };
        while lanes.iter_mut().all(&mut has_more) {
            loop {
                lanes.iter_mut().for_each(|lane| self.step(lane, bytes, &mut out));
                if lanes.iter().any(|lane| lane.read == lane.end) {
                    break;
                }
            }
        }
        for lane in &mut lanes {
            while has_more(lane) {
                self.step(lane, bytes, &mut out);
            }
        }
        let mut length = 0;
        for (lane, first_row) in lanes.iter().zip(first_rows) {
            let region = 2 * offsets[first_row] as usize..lane.written;
            ends[first_row + 1..=lane.end_row].iter_mut().for_each(|end| *end -= (region.start - length) as i64);
            out.copy_within(region.clone(), length);
            length += region.len();
        }
        out.truncate(length);
        (ends, out)
    }
}

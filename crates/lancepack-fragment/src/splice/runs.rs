//! The values of a spliced page, as byte ranges of other files that are read only when the page is written.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use lancepack_store::{Part, Source};

use crate::Result;

static ZEROS: LazyLock<Bytes> = LazyLock::new(|| vec![0; 64 << 10].into());

#[derive(Default)]
pub(super) struct Runs {
    pub parts: Vec<Part>,
    pub bytes: u64,
}

impl Runs {
    /// Adds `range`, which is counted from `base` in the file.
    pub(super) fn copy(&mut self, source: &Source, base: u64, range: Range<u64>) {
        self.bytes += range.end - range.start;
        Part::push_range(&mut self.parts, source, base + range.start..base + range.end);
    }

    /// Adds `rows` of `row_bytes` each, the first of which is at `base` in the file.
    pub(super) fn copy_rows(&mut self, source: &Source, base: u64, row_bytes: u64, rows: &[Range<u32>]) {
        for rows in rows {
            self.copy(source, base, u64::from(rows.start) * row_bytes..u64::from(rows.end) * row_bytes);
        }
    }

    pub(super) fn push_bytes(&mut self, bytes: Bytes) {
        self.bytes += bytes.len() as u64;
        self.parts.push(Part::Bytes(bytes));
    }

    pub(super) fn push_zeros(&mut self, count: usize) {
        (0..count).step_by(ZEROS.len()).for_each(|done| self.push_bytes(ZEROS.slice(..ZEROS.len().min(count - done))));
    }

    /// Reads the ranges into memory, so that their files can be closed.
    pub(super) async fn load(&mut self) -> Result<()> {
        if let Some(first) = self.parts.iter().position(|part| matches!(part, Part::Copy(..))) {
            let loaded = Part::load(self.parts.split_off(first)).await?;
            self.parts.push(Part::Bytes(loaded));
        }
        Ok(())
    }
}

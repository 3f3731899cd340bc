//! The two files of a MinHash index.

use arrow::array::RecordBatch;
use arrow::datatypes::UInt64Type;
use lancepack_fragment::{FileReader, FileWriter};

use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{numbers, required_metadata};

pub(crate) const SIGNATURES: &str = "signatures.lance";
pub(crate) const BANDS: &str = "bands.lance";

pub(crate) fn id_column(signatures: &FileReader) -> &'static str {
    if signatures.schema().field("_rowaddr").is_some() { "_rowaddr" } else { "_rowid" }
}

/// Writes the sorted bands, and their page table, which has the last key of each page.
pub(super) struct BandWriter<'a> {
    writer: FileWriter,
    template: &'a FileReader,
    page_rows: u64,
    rows: u64,
    last_keys: Vec<u64>,
}

impl<'a> BandWriter<'a> {
    pub(super) fn create(build: &SegmentBuild, template: &'a FileReader) -> Result<Self> {
        let page_rows = required_metadata::<std::num::NonZeroU64>(template, "minhash_lsh_page_rows")?.get();
        Ok(Self { writer: build.create(BANDS, template)?, template, page_rows, rows: 0, last_keys: Vec::new() })
    }

    pub(super) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for &key in numbers::<UInt64Type>(self.template, batch, "band_key")? {
            self.last_keys.truncate((self.rows / self.page_rows) as usize);
            self.last_keys.push(key);
            self.rows += 1;
        }
        Ok(self.writer.write(batch).await?)
    }

    pub(super) async fn finish(mut self, build: &SegmentBuild, documents: u64) -> Result<()> {
        self.writer.set_metadata("minhash_lsh_num_docs", documents.to_string());
        let table = self.last_keys.into_iter().flat_map(u64::to_le_bytes).collect();
        let buffer = required_metadata(self.template, "minhash_lsh_page_table_buffer")?;
        build.finish(self.writer, self.template, Some((buffer, table))).await
    }
}

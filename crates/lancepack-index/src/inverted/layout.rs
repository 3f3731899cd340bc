//! Where a full-text segment keeps its partitions and its settings.

use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};

use super::documents::Inverter;
use crate::files::required_metadata;
use crate::rows::IndexedColumn;
use crate::{Error, Result};

pub(super) fn file_name(partition: u64, content: &str) -> String {
    format!("part_{partition}_{content}.lance")
}

/// The analyser's settings come from the index's files, since its details lack custom stop words.
pub(super) fn inverter(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    metadata: &FileReader,
    memory_bytes: u64,
) -> Result<Inverter> {
    let params: String = required_metadata(metadata, "params")?;
    let column = IndexedColumn::of(snapshot, segment)?.data_type();
    Inverter::new(segment, &params, &column, memory_bytes).map_err(|problem| Error::cannot_extend(segment, problem))
}

//! Carries row ids and lineage over a rewrite, and spills what would make every later manifest large.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use lancepack_core::FileVersion;
use lancepack_fragment::{DataFileRef, FileWriter, FragmentFiles};
use lancepack_rows::RowMoves;
use lancepack_store::{Store, Workers};
use object_store::memory::InMemory;

use super::encoding::{RowIds, encode_versions};
use super::lineage::{STEP_ROWS, recorded_as};
use crate::manifest::Sequence;
use crate::{DataFile, Error, Fragment, Result, Snapshot};

/// Some sequences of one fragment, each with a number for every row.
type Columns = Vec<(Sequence, Vec<u64>)>;

impl Snapshot {
    /// Gives the fragments `new` the row ids and the lineage of the rows that `moves` brings into them from `old`. What
    /// encodes to more than `inline_bytes` goes to a file under `table`, the table's directory.
    pub(crate) async fn carry_lineage(
        &self,
        (old, moves, new): (&[&Fragment], &RowMoves, &mut [Fragment]),
        inline_bytes: Option<u64>,
        table: &Store,
    ) -> Result<()> {
        let has_versions = old.iter().any(|each| each.has(Sequence::CreatedAt) || each.has(Sequence::UpdatedAt));
        let mut spilled = vec![Columns::new(); new.len()];
        for sequence in Sequence::ALL.into_iter().take(if has_versions { 3 } else { 1 }) {
            let mut stored = Vec::new();
            for &fragment in old {
                stored.push(self.spilled_numbers(fragment, sequence).await?);
            }
            let read =
                |source: usize| stored[source].clone().map_or_else(|| self.inline_numbers(old[source], sequence), Ok);
            moves.carry_values::<Error>(read, |output, numbers| {
                let encoded =
                    if sequence == Sequence::RowIds { RowIds::encode(numbers) } else { encode_versions(numbers) };
                let can_spill = new[output].versions().all(|version| version != FileVersion::Legacy);
                let spills = can_spill && inline_bytes.is_some_and(|most| encoded.len() as u64 > most);
                spilled[output].extend(spills.then(|| (sequence, numbers.to_vec())));
                new[output].place(sequence, (!spills).then_some(encoded));
            })?;
        }
        for (fragment, columns) in new.iter_mut().zip(spilled).filter(|(_, columns)| !columns.is_empty()) {
            let version = fragment.versions().next().unwrap_or(self.file_version());
            let file = write_columns(&table.child("data")?, &self.new_data_path(), version, columns).await?;
            fragment.replace_files(&[], Some(&file));
        }
        Ok(())
    }

    async fn spilled_numbers(&self, fragment: &Fragment, sequence: Sequence) -> Result<Option<Vec<u64>>> {
        let recorded = recorded_as(fragment, sequence);
        Ok(if fragment.spills(recorded) { Some(self.read_spilled(fragment, recorded).await?) } else { None })
    }

    fn inline_numbers(&self, fragment: &Fragment, sequence: Sequence) -> Result<Vec<u64>> {
        Ok(match recorded_as(fragment, sequence) {
            Sequence::RowIds => self.inline_row_ids(fragment)?.numbers().collect(),
            versions => self.inline_versions(fragment, versions)?.collect(),
        })
    }

    /// The [files of](Self::files_of) a fragment, from which all hidden columns can be read. Those that the manifest
    /// holds are in a file in memory.
    pub async fn files_with_lineage(&self, fragment: &Fragment) -> Result<FragmentFiles> {
        let mut files = self.files_of(fragment)?;
        let mut columns = Columns::new();
        for sequence in Sequence::ALL.into_iter().filter(|&each| !fragment.spills(each)) {
            let stored = self.spilled_numbers(fragment, sequence).await?;
            columns.push((sequence, stored.map_or_else(|| self.inline_numbers(fragment, sequence), Ok)?));
        }
        if !columns.is_empty() {
            let memory = Store::new(Arc::new(InMemory::new()), "memory://", self.table().store().options());
            let file = write_columns(&memory, "lineage.lance", FileVersion::STABLE, columns).await?;
            // It comes first, since a data file may still have a column whose numbers the manifest has replaced.
            files.files.insert(0, DataFileRef::new(memory, file.path, file.field_ids));
        }
        Ok(files)
    }
}

async fn write_columns(directory: &Store, path: &str, version: FileVersion, columns: Columns) -> Result<DataFile> {
    let as_array = |(sequence, numbers)| (sequence, Arc::new(UInt64Array::from(numbers)) as ArrayRef);
    let (sequences, arrays): (Vec<Sequence>, _) = columns.into_iter().map(as_array).unzip();
    let schema = Sequence::schema(&sequences);
    let all = RecordBatch::try_new(Arc::new(schema.to_arrow()), arrays).expect("each has a number for every row");
    let mut writer = FileWriter::create(directory, path, schema, version, &Workers::smallest())?;
    for start in (0..all.num_rows()).step_by(STEP_ROWS as usize) {
        writer.write(&all.slice(start, (all.num_rows() - start).min(STEP_ROWS as usize))).await?;
    }
    Ok(writer.finish().await?.into())
}

//! Where a fragment keeps its row ids and its lineage: in the manifest, or spilled to hidden columns of a data file.

use arrow::datatypes::{DataType, Field, Schema as ArrowSchema};
use bytes::Bytes;
use lancepack_core::FileVersion;
use lancepack_fragment::Schema;

use super::{Fragment, proto};

/// One of the three numbers that each row has in a table with stable row ids.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sequence {
    RowIds,
    CreatedAt,
    UpdatedAt,
}

impl Sequence {
    pub(crate) const ALL: [Self; 3] = [Self::RowIds, Self::CreatedAt, Self::UpdatedAt];

    /// The id of its hidden column, which no table's schema has.
    pub(crate) fn field_id(self) -> i32 {
        [-3, -4, -5][self as usize]
    }

    /// The hidden columns of some sequences.
    pub(crate) fn schema(sequences: &[Self]) -> Schema {
        const NAMES: [&str; 3] = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"];
        let fields = sequences.iter().map(|&each| Field::new(NAMES[each as usize], DataType::UInt64, false));
        let mut record =
            Schema::from_arrow(&ArrowSchema::new(Vec::from_iter(fields))).expect("Lance stores numbers").to_record();
        record.fields.iter_mut().zip(sequences).for_each(|(field, each)| field.id = each.field_id());
        Schema::from_record(record, "").expect("only the ids have changed")
    }
}

impl Fragment {
    /// The encoded sequence, if the manifest holds it.
    pub(crate) fn inline(&self, sequence: Sequence) -> Option<&Bytes> {
        [&self.0.row_ids, &self.0.created_at, &self.0.updated_at][sequence as usize].as_ref()
    }

    pub(crate) fn spills(&self, sequence: Sequence) -> bool {
        [&self.0.spilled_row_ids, &self.0.spilled_created_at, &self.0.spilled_updated_at][sequence as usize].is_some()
    }

    pub(crate) fn has(&self, sequence: Sequence) -> bool {
        self.inline(sequence).is_some() || self.spills(sequence)
    }

    /// Puts an encoded sequence in the manifest, or with `None` says that one of the fragment's files has it.
    pub(crate) fn place(&mut self, sequence: Sequence, encoded: Option<Bytes>) {
        let record = self.edit();
        let (inline, spilled) = match sequence {
            Sequence::RowIds => (&mut record.row_ids, &mut record.spilled_row_ids),
            Sequence::CreatedAt => (&mut record.created_at, &mut record.spilled_created_at),
            Sequence::UpdatedAt => (&mut record.updated_at, &mut record.spilled_updated_at),
        };
        *spilled = encoded.is_none().then_some(proto::Opaque {});
        *inline = encoded;
    }

    /// The ids of the hidden columns that hold the fragment's row ids or lineage.
    pub fn spilled_field_ids(&self) -> impl Iterator<Item = i32> + '_ {
        Sequence::ALL.into_iter().filter(|&each| self.spills(each)).map(Sequence::field_id)
    }

    /// Whether the data file with these fields has the only copy of the fragment's row ids.
    pub fn has_row_ids_in(&self, field_ids: &[i32]) -> bool {
        self.spills(Sequence::RowIds) && field_ids.contains(&Sequence::RowIds.field_id())
    }

    /// The spilled sequences that are not in exactly one file, as Lance needs them to be.
    pub(crate) fn lost_sequences(&self) -> Vec<Sequence> {
        let holders = |each: Sequence| {
            let holds = |file: &super::DataFile| {
                file.version != FileVersion::Legacy && file.field_ids.contains(&each.field_id())
            };
            self.files().filter(holds).count()
        };
        Sequence::ALL.into_iter().filter(|&each| self.spills(each) && holders(each) != 1).collect()
    }

    /// Takes out the files whose every column has been dropped, since Lance rejects a fragment that has one.
    pub(crate) fn drop_unused_files(&mut self, is_live: impl Fn(&i32) -> bool) {
        let spilled = Vec::from_iter(self.spilled_field_ids());
        let is_used = |ids: &[i32]| ids.iter().any(|id| is_live(id) || spilled.contains(id));
        if !self.0.files.iter().all(|file| is_used(&file.field_ids)) {
            self.edit().files.retain(|file| is_used(&file.field_ids));
        }
    }
}

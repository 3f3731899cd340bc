//! Reads the ids and the lineage of a fragment's rows, wherever they are kept.

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use lancepack_fragment::FragmentReader;
use lancepack_rows::RowAddress;

use super::encoding::{RowIds, Segment, decode_versions};
use crate::manifest::Sequence;
use crate::{Error, Fragment, IndexSegment, Result, Snapshot};

/// A hidden column is read and written this many rows at a time.
pub(super) const STEP_ROWS: u32 = 1 << 18;

/// One number for each physical row of a fragment.
pub(crate) type Numbers = Box<dyn Iterator<Item = u64> + Send>;

impl Snapshot {
    fn broken(&self, fragment: &Fragment, what: &str) -> Error {
        Error::damaged(self.manifest_name(), format!("the {what} of fragment {} are broken", fragment.id()))
    }

    /// The id of each physical row of a fragment. Without stable row ids, that is its address.
    pub async fn row_ids(&self, fragment: &Fragment) -> Result<RowIds> {
        if !self.has_stable_row_ids() || !fragment.spills(Sequence::RowIds) {
            return self.inline_row_ids(fragment);
        }
        let ids = Segment::list(self.read_spilled(fragment, Sequence::RowIds).await?);
        Ok(RowIds(vec![ids.ok_or_else(|| self.broken(fragment, "row ids"))?]))
    }

    pub(super) fn inline_row_ids(&self, fragment: &Fragment) -> Result<RowIds> {
        match fragment.inline(Sequence::RowIds) {
            _ if !self.has_stable_row_ids() => {
                let first = RowAddress::new(fragment.id(), 0).0;
                Ok(RowIds(vec![Segment::Range(first..first + u64::from(fragment.physical_rows()))]))
            }
            Some(bytes) => {
                RowIds::decode(bytes, fragment.physical_rows()).ok_or_else(|| self.broken(fragment, "row ids"))
            }
            None => Err(Error::UnsupportedFeature {
                file: self.manifest_name(),
                feature: format!("row ids that are kept in a file of another kind, in fragment {}", fragment.id()),
            }),
        }
    }

    pub(super) async fn read_spilled(&self, fragment: &Fragment, sequence: Sequence) -> Result<Vec<u64>> {
        if fragment.lost_sequences().contains(&sequence) {
            return Err(self.broken(fragment, "spilled row ids or row versions"));
        }
        let mut files = self.files_of(fragment)?;
        files.files.retain(|file| file.field_ids.contains(&sequence.field_id()));
        let (reader, rows) = (FragmentReader::open(files).await?, fragment.physical_rows());
        let budget = self.table().store().options().budget;
        budget.check(4 * size_of::<u64>() as u64 * u64::from(rows), "reading a fragment's row ids")?;
        let (schema, mut numbers) = (Sequence::schema(&[sequence]), Vec::with_capacity(rows as usize));
        for start in (0..rows).step_by(STEP_ROWS as usize) {
            let step = start..rows.min(start.saturating_add(STEP_ROWS));
            let column = reader.read(schema.fields(), std::slice::from_ref(&step)).await?.remove(0);
            let column = column.as_primitive_opt::<UInt64Type>().filter(|_| column.null_count() == 0);
            numbers.extend(column.ok_or_else(|| self.broken(fragment, "spilled row ids or row versions"))?.values());
        }
        Ok(numbers)
    }

    /// For each row, the version that created it or that last updated it.
    pub(crate) async fn row_versions(&self, fragment: &Fragment, sequence: Sequence) -> Result<Numbers> {
        match recorded_as(fragment, sequence) {
            recorded if fragment.spills(recorded) => {
                Ok(Box::new(self.read_spilled(fragment, recorded).await?.into_iter()))
            }
            recorded => self.inline_versions(fragment, recorded),
        }
    }

    /// Rows without a recorded lineage count as being from version 1, as they do in Lance.
    pub(super) fn inline_versions(&self, fragment: &Fragment, sequence: Sequence) -> Result<Numbers> {
        let rows = fragment.physical_rows();
        let runs = fragment.inline(sequence).map_or(Some(vec![(rows.into(), 1)]), |bytes| decode_versions(bytes, rows));
        let runs = runs.ok_or_else(|| self.broken(fragment, "row versions"))?;
        Ok(Box::new(runs.into_iter().flat_map(|(length, version)| std::iter::repeat_n(version, length as usize))))
    }

    /// Whether every row of a fragment was put there by an update that came after `segment` was built.
    pub async fn holds_only_later_updates(&self, fragment: &Fragment, segment: &IndexSegment) -> Result<bool> {
        let created = self.row_versions(fragment, Sequence::CreatedAt).await?;
        let mut rows = created.zip(self.row_versions(fragment, Sequence::UpdatedAt).await?);
        Ok(rows.all(|(created, updated)| updated > created.max(segment.record.table_version)))
    }
}

/// The sequence that has the numbers of `wanted`. A row with no record of an update was last updated at its creation.
pub(super) fn recorded_as(fragment: &Fragment, wanted: Sequence) -> Sequence {
    if wanted == Sequence::UpdatedAt && !fragment.has(wanted) { Sequence::CreatedAt } else { wanted }
}

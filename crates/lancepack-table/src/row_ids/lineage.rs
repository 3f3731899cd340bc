//! Reads the ids and the lineage of a fragment's rows, and carries them over a rewrite.

use bytes::Bytes;
use lancepack_rows::{RowAddress, RowMoves};

use super::encoding::{RowIds, Segment, decode_versions, encode_versions};
use crate::{Error, Fragment, IndexSegment, Result, Snapshot};

impl Snapshot {
    fn broken(&self, fragment: &Fragment, what: &str) -> Error {
        Error::damaged(self.manifest_name(), format!("the {what} of fragment {} are broken", fragment.id()))
    }

    /// The id of each physical row of a fragment. Without stable row ids, that is its address.
    pub fn row_ids(&self, fragment: &Fragment) -> Result<RowIds> {
        match &fragment.0.row_ids {
            _ if !self.has_stable_row_ids() => {
                let first = RowAddress::new(fragment.id(), 0).0;
                Ok(RowIds(vec![Segment::Range(first..first + u64::from(fragment.physical_rows()))]))
            }
            Some(bytes) => {
                RowIds::decode(bytes, fragment.physical_rows()).ok_or_else(|| self.broken(fragment, "row ids"))
            }
            None => Err(Error::UnsupportedFeature {
                file: self.manifest_name(),
                feature: format!("row ids that the manifest does not hold, in fragment {}", fragment.id()),
            }),
        }
    }

    /// Gives the fragments `new` the row ids and the lineage of the rows that `moves` brings into them from `old`.
    pub(crate) fn move_row_ids_and_lineage(
        &self,
        moves: &RowMoves,
        old: &[&Fragment],
        new: &mut [Fragment],
    ) -> Result<()> {
        let ids = |source: usize| Ok::<_, Error>(self.row_ids(old[source])?.numbers().collect());
        moves.carry_values(ids, |output, ids| new[output].edit().row_ids = Some(RowIds::encode(ids)))?;
        if old.iter().all(|fragment| fragment.0.created_at.is_none() && fragment.0.updated_at.is_none()) {
            return Ok(());
        }
        let created = |source: usize| Ok::<_, Error>(self.created_at(old[source])?.collect());
        moves.carry_values(created, |output, versions| {
            new[output].edit().created_at = Some(encode_versions(versions))
        })?;
        let updated = |source: usize| Ok(self.updated_at(old[source])?.collect());
        moves.carry_values(updated, |output, versions| new[output].edit().updated_at = Some(encode_versions(versions)))
    }

    pub(crate) fn created_at(&self, fragment: &Fragment) -> Result<impl Iterator<Item = u64> + use<>> {
        self.row_versions(fragment, fragment.0.created_at.as_ref())
    }

    pub(crate) fn updated_at(&self, fragment: &Fragment) -> Result<impl Iterator<Item = u64> + use<>> {
        self.row_versions(fragment, fragment.0.updated_at.as_ref().or(fragment.0.created_at.as_ref()))
    }

    /// Rows without a recorded lineage count as being from version 1, as they do in Lance.
    fn row_versions(&self, fragment: &Fragment, bytes: Option<&Bytes>) -> Result<impl Iterator<Item = u64> + use<>> {
        let rows = fragment.physical_rows();
        let runs = bytes.map_or(Some(vec![(rows.into(), 1)]), |bytes| decode_versions(bytes, rows));
        let runs = runs.ok_or_else(|| self.broken(fragment, "row versions"))?;
        Ok(runs.into_iter().flat_map(|(length, version)| std::iter::repeat_n(version, length as usize)))
    }

    /// Whether every row of a fragment was put there by an update that came after `segment` was built.
    pub fn holds_only_later_updates(&self, fragment: &Fragment, segment: &IndexSegment) -> Result<bool> {
        let mut rows = self.created_at(fragment)?.zip(self.updated_at(fragment)?);
        Ok(rows.all(|(created, updated)| updated > created.max(segment.record.table_version)))
    }
}

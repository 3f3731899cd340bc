//! All that an index needs to know about a rewrite, in a form that can be sent to another machine.

use lancepack_rows::{DeletionFormat, DeletionVector, Permutation, RowMoves};
use prost::Message;
use roaring::RoaringBitmap;

use super::Group;
use crate::manifest::proto;
use crate::reuse::{decode_moves, encode_moves};
use crate::{Error, Fragment, Result};

/// Where the rows of one [`Group`] go.
#[derive(Debug, Clone, PartialEq)]
pub struct MovedRows {
    /// Which rows go where.
    pub moves: RowMoves,
    /// The ids of the old fragments that are still in the table.
    pub old_ids: RoaringBitmap,
    /// Each new fragment, with the rows that other writers have deleted from it already.
    pub new: Vec<(Fragment, DeletionVector)>,
}

impl MovedRows {
    /// The moves of a group that has its new ids.
    pub fn of(group: &Group) -> Self {
        Self {
            moves: group.moves(),
            old_ids: group.old_ids().map(|id| id.0).collect(),
            new: group.new_fragments().iter().cloned().zip(group.new_deletions()).collect(),
        }
    }

    /// The bytes that [`decode`](Self::decode) reads.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let record = proto::MovedRows {
            moves: Some(encode_moves(&self.moves)),
            old_ids: self.old_ids.iter().collect(),
            new: self.new.iter().map(|(fragment, _)| fragment.record()).collect(),
            new_deletions: self.new.iter().map(|(_, deleted)| deleted.encode()).collect(),
            permutation: self.moves.permutation.as_ref().map(Permutation::to_bytes).transpose()?,
        };
        Ok(record.encode_to_vec())
    }

    /// Parses what [`encode`](Self::encode) wrote. `file` names the bytes in errors.
    pub fn decode(bytes: &[u8], file: &str) -> Result<Self> {
        let record = proto::MovedRows::decode(bytes).map_err(|error| Error::damaged(file, error))?;
        let is_whole = |moves: &RowMoves| [record.new.len(), record.new_deletions.len()] == [moves.new.len(); 2];
        let moves = record.moves.as_ref().and_then(decode_moves).filter(is_whole);
        let broken = || Error::damaged(file, "its row map is broken");
        let mut moves = moves.ok_or_else(broken)?;
        moves.permutation =
            record.permutation.map(|bytes| Permutation::from_bytes(bytes).ok_or_else(broken)).transpose()?;
        let mut new = Vec::new();
        for (fragment, deleted) in record.new.into_iter().zip(record.new_deletions) {
            let fragment = Fragment::from_record(fragment, file)?;
            let deleted = DeletionVector::decode(&deleted, DeletionFormat::Roaring, fragment.physical_rows(), file)?;
            new.push((fragment, deleted));
        }
        Ok(Self { moves, old_ids: record.old_ids.into_iter().collect(), new })
    }
}

//! Stable row ids, which a row keeps when it moves, and lineage: the versions that created and last updated it.

mod encoding;
mod lineage;
mod lookup;

#[cfg(any(test, fuzzing))]
pub(crate) use encoding::decode_versions;
pub(crate) use encoding::{RowIds, encode_versions};
pub(crate) use lookup::RowIdIndex;

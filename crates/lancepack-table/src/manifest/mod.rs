//! Manifests. Each version of a table has one, which lists its columns, its fragments and its indices.

mod draft;
pub(crate) mod flags;
mod fragment;
mod lineage;
mod mem_wal;
mod parse;
pub(crate) mod proto;
mod segment;

pub(crate) use self::draft::{DraftManifest, FOOTER_MINOR_VERSION, parse_transaction_name, transaction_file_name};
pub use self::fragment::{DataFile, Fragment};
pub(crate) use self::fragment::{ROARING, stored_name};
pub(crate) use self::lineage::Sequence;
pub(crate) use self::mem_wal::Generation;
pub use self::parse::ManifestSize;
pub(crate) use self::parse::{
    FragmentList, ParsedManifest, check_room_to_decode, fingerprint, message_at, section, split_off_fragments,
};
pub use self::segment::{IndexFiles, IndexSegment};

//! Manifests. Each version of a table has one, which lists its columns, its fragments and its indices.

mod draft;
pub(crate) mod flags;
mod fragment;
mod fragment_list;
mod parse;
pub(crate) mod proto;
mod segment;

pub(crate) use draft::{DraftManifest, FOOTER_MINOR_VERSION, parse_transaction_name, transaction_file_name};
pub use fragment::{DataFile, Fragment};
pub(crate) use fragment::{ROARING, stored_name};
pub(crate) use fragment_list::FragmentList;
pub(crate) use parse::{ParsedManifest, fingerprint, section};
pub use segment::{IndexFiles, IndexSegment};

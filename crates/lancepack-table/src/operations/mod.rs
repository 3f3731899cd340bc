//! The changes that can be committed, other than a [`Rewrite`](crate::Rewrite).

mod add_index;
mod append;
mod create;
mod delete;
mod fold;
mod replace_segments;
mod reserve;
mod restore;

pub use create::CreateOptions;
pub use fold::FoldedFiles;
pub use replace_segments::NewSegment;
pub use reserve::Reservation;

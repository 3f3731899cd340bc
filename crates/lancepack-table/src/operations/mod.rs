//! The changes that can be committed, other than a [`Rewrite`](crate::Rewrite).

mod create;
mod fold;
mod indices;
mod reserve;
mod restore;
mod retag;
mod rows;
mod segments;

pub use self::create::CreateOptions;
pub use self::fold::FoldedFiles;
pub use self::reserve::Reservation;
pub use self::segments::NewSegment;

//! The changes that can be committed, other than a [`Rewrite`](crate::Rewrite).

mod add_index;
mod append;
mod create;
mod delete;
mod reserve;
mod restore;

pub use create::CreateOptions;
pub use reserve::Reservation;

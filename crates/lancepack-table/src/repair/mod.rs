//! What a repair needs: to change a manifest as no writer would, and to work out from the history what was lost.

mod identify;
mod lost_manifest;
mod mend;
mod origin;
mod replay;
mod replay_rows;
mod transactions;

pub use lost_manifest::{LostManifest, RebuiltManifest, Surroundings};
pub use mend::Mend;
pub use origin::Origin;

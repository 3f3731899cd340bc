//! Version numbers.

use serde::{Deserialize, Serialize};

/// The number of a table's version.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
pub struct Version(pub u64);

impl Version {
    pub(crate) const DETACHED: u64 = 1 << 63;

    /// Whether the version is outside the table's history, and never the latest.
    pub fn is_detached(self) -> bool {
        self.0 & Self::DETACHED != 0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

//! Versions of the Lance file format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A version of the Lance file format, oldest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum FileVersion {
    /// The v1 format, which Lance calls `0.1` or `legacy`.
    Legacy,
    /// Version 2.0.
    V2_0,
    /// Version 2.1.
    V2_1,
    /// Version 2.2.
    #[default]
    V2_2,
    /// A version that we can name, and neither read nor write. Only the description of a refused table has one.
    Unsupported {
        /// The number before the point.
        major: u8,
        /// The number after the point.
        minor: u8,
    },
}

impl FileVersion {
    /// The version that Lance calls `stable`.
    pub const STABLE: Self = Self::V2_2;

    /// The version that a footer or a manifest means by these numbers.
    pub fn from_numbers(major: u32, minor: u32) -> Option<Self> {
        match (major, minor) {
            (0, 0..=2) => Some(Self::Legacy),
            (0, 3) | (2, 0) => Some(Self::V2_0),
            (2, 1) => Some(Self::V2_1),
            (2, 2) => Some(Self::V2_2),
            _ => None,
        }
    }

    /// Like [`from_numbers`](Self::from_numbers), for any version.
    pub fn numbered(major: u32, minor: u32) -> Self {
        let short = |number: u32| number.try_into().unwrap_or(u8::MAX);
        Self::from_numbers(major, minor).unwrap_or(Self::Unsupported { major: short(major), minor: short(minor) })
    }

    /// The major and minor number that a manifest records for a data file.
    pub fn numbers(self) -> (u32, u32) {
        match self {
            Self::Legacy => (0, 2),
            Self::V2_0 => (2, 0),
            Self::V2_1 => (2, 1),
            Self::V2_2 => (2, 2),
            Self::Unsupported { major, minor } => (major.into(), minor.into()),
        }
    }

    /// Whether files have Lance's structural encoding, as they do from 2.1 on.
    ///
    /// In such files only leaf fields have columns, and each carries the nulls and list lengths of its ancestors.
    pub fn is_structural(self) -> bool {
        self >= Self::V2_1
    }
}

impl fmt::Display for FileVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.numbers() {
            (0, _) => f.write_str("legacy"),
            (major, minor) => write!(f, "{major}.{minor}"),
        }
    }
}

impl From<FileVersion> for String {
    fn from(version: FileVersion) -> Self {
        version.to_string()
    }
}

//! Temporary files for what does not fit in memory. They have no name, so even a killed process leaves none behind.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Result, system};

/// Where spill files go. The default is the system's directory for temporary files.
#[derive(Debug, Clone, Default)]
pub struct SpillDirectory(Option<Arc<Path>>);

/// A file that only grows, and is gone once it is dropped.
#[derive(Debug)]
pub struct SpillFile {
    file: File,
    size_bytes: u64,
    directory: SpillDirectory,
}

impl SpillDirectory {
    /// Creates the directory if it is missing, and fails now if no file can be written there later.
    pub fn at(path: &Path) -> Result<Self> {
        let path = &*crate::with_home(path.to_owned());
        let directory = Self(Some(path.into()));
        std::fs::create_dir_all(path).map_err(|error| directory.failure(error))?;
        directory.create().map(|_| directory)
    }

    fn path(&self) -> PathBuf {
        self.0.as_deref().map_or_else(std::env::temp_dir, Path::to_owned)
    }

    pub(crate) fn failure(&self, error: io::Error) -> Error {
        Error::Spill { directory: self.path().display().to_string(), source: error }
    }

    /// Starts an empty file.
    pub fn create(&self) -> Result<SpillFile> {
        let file = system::nameless_file(&self.path()).map_err(|error| self.failure(error))?;
        Ok(SpillFile { file, size_bytes: 0, directory: self.clone() })
    }
}

impl SpillFile {
    /// How much has been appended.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Adds bytes at the end.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        system::write_all_at(&self.file, bytes, self.size_bytes).map_err(|error| self.directory.failure(error))?;
        self.size_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Fills `into` with the bytes from `position` on.
    pub fn read(&self, position: u64, into: &mut [u8]) -> Result<()> {
        system::read_exact_at(&self.file, into, position).map_err(|error| self.directory.failure(error))
    }
}

//! A local file that is written under a temporary name, and then gets its own in one step. So no reader sees half of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result, system};

/// The two names of a file in the making. Dropping this removes the temporary name.
pub(crate) struct Staged {
    pub temporary: PathBuf,
    pub path: PathBuf,
    is_renamed: bool,
}

impl Staged {
    pub(crate) fn beside(path: &Path) -> Self {
        // This is how object_store names an unfinished file, which Lance's listings pass over and a cleanup removes.
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(format!("#{}", rand::random::<u32>()));
        Self { temporary: temporary.into(), path: path.to_owned(), is_renamed: false }
    }

    /// Gives the file its name. Unless it `may_replace` another, that fails with `AlreadyExists`.
    pub(crate) fn publish(&mut self, may_replace: bool) -> io::Result<()> {
        let Self { temporary, path, .. } = &*self;
        system::patiently(|| if may_replace { fs::rename(temporary, path) } else { fs::hard_link(temporary, path) })?;
        self.is_renamed = may_replace;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = system::patiently(|| fs::remove_file(&self.temporary));
        }
    }
}

/// A file outside any table, such as a result or metrics, that will take the place of any other at its path.
pub struct OutputFile {
    file: File,
    names: Staged,
}

impl OutputFile {
    /// Creates the missing directories, and fails now if the file cannot be written later.
    pub fn start(path: &Path) -> Result<Self> {
        let names = Staged::beside(path);
        let created =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&names.temporary));
        Ok(Self { file: created.map_err(|error| failure(path, error))?, names })
    }

    /// Writes the content, and gives the file its name.
    pub fn finish(mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes).and_then(|()| system::flush_on_close(&self.file));
        written.and_then(|()| self.names.publish(true)).map_err(|error| failure(&self.names.path, error))
    }
}

fn failure(path: &Path, error: io::Error) -> Error {
    Error::Storage { file: path.display().to_string(), source: error.into() }
}

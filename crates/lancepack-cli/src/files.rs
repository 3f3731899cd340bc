//! The files that commands read and write beside tables: tasks and results.

use std::io::Read;
use std::path::{Path, PathBuf};

use lancepack::{Engine, Plan, Task};
use lancepack_store::OutputFile;

use crate::error::{Error, Result};

const TASK_ENDING: &str = ".task.json";
/// No task or result file may be larger.
const LARGEST_FILE_BYTES: u64 = 2 << 30;
/// Such a file is held as text, as JSON, and as the values that it stands for, which a commit copies.
const COPIES: u64 = 4;

pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Error + '_ {
    |source| Error::Io { path: path.to_owned(), source }
}

/// Reads a task or a result file, if it fits in memory. `total_bytes` counts the files that have been read before.
pub(crate) fn read(engine: &Engine, path: &Path, total_bytes: &mut u64) -> Result<Vec<u8>> {
    // A pipe has no size beforehand, so it is read in steps, and checked after each.
    const STEP_BYTES: u64 = 1 << 20;
    let file = std::fs::File::open(path).map_err(io(path))?;
    let (stated_bytes, mut content) = (file.metadata().map_err(io(path))?.len(), Vec::new());
    loop {
        let size_bytes = stated_bytes.max(content.len() as u64);
        if size_bytes > LARGEST_FILE_BYTES {
            return Err(Error::FileTooLarge { path: path.to_owned() });
        }
        engine.check_room(COPIES * (*total_bytes + size_bytes), format_args!("reading {}", path.display()))?;
        if (&file).take(stated_bytes.max(STEP_BYTES)).read_to_end(&mut content).map_err(io(path))? == 0 {
            *total_bytes += size_bytes;
            return Ok(content);
        }
    }
}

pub(crate) fn write_tasks(plan: &Plan, directory: &Path) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(directory).map_err(io(directory))?;
    let mut entries = std::fs::read_dir(directory).map_err(io(directory))?.flatten();
    if entries.any(|entry| entry.file_name().to_string_lossy().ends_with(TASK_ENDING)) {
        return Err(Error::TasksExist { path: directory.to_owned() });
    }
    let write = |(number, task): (usize, &Task)| {
        let path = directory.join(format!("{number:05}{TASK_ENDING}"));
        OutputFile::start(&path)?.finish(task.to_json().as_bytes())?;
        Ok(path)
    };
    plan.tasks.iter().enumerate().map(write).collect()
}

//! The arguments of `erase`, and its values as people type or save them.

use std::path::PathBuf;

use clap::Args;
use lancepack::{Engine, EraseOptions};

use crate::error::{Error, Result};
use crate::files::read;
use crate::options::Clones;
use crate::parse;

#[derive(Args)]
pub(crate) struct Erase {
    /// The table's path or URI, or its name in the namespace
    pub table: String,
    /// The column, or the field of a struct, that says whose a row is
    #[arg(long, value_name = "COLUMN")]
    pub key: String,
    /// The keys to erase; may be repeated
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        allow_negative_numbers = true,
        required_unless_present = "values_file"
    )]
    values: Vec<String>,
    /// A file with one key on each line, which unlike a command line stays out of the shell's history
    #[arg(long, value_name = "FILE", value_parser = parse::path())]
    values_file: Option<PathBuf>,
    /// Also remove recent files that no version names; this damages any write in flight, so stop all writers first
    #[arg(long)]
    delete_unverified: bool,
    #[command(flatten)]
    clones: Clones,
    /// Name the tags, the branches, the rows and the bytes, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Erase {
    pub(crate) fn options(&self) -> EraseOptions {
        let mut options = EraseOptions::default();
        options.assume_no_clones = self.clones.assume_no_clones;
        (options.delete_unverified, options.dry_run) = (self.delete_unverified, self.dry_run);
        options
    }

    pub(crate) fn values(&self, engine: &Engine) -> Result<Vec<String>> {
        let mut values = Vec::from_iter(self.values.iter().filter_map(|value| cell(value)));
        if let Some(path) = &self.values_file {
            let bytes = read(engine, path, &mut 0)?;
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            if is_malformed || text.contains('\0') {
                return Err(Error::NotText { path: path.clone() });
            }
            let mut lines = text.split(['\n', '\r']).filter_map(cell).peekable();
            lines.next_if(|header| header.eq_ignore_ascii_case(self.key.trim()));
            values.extend(lines);
        }
        Ok(values)
    }
}

/// The value of a line, unless that is blank. A spreadsheet quotes some values, and adds separators for empty columns.
fn cell(line: &str) -> Option<String> {
    let text = line.trim().trim_end_matches([',', ';', '\t']).trim_end();
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => Some(quoted.replace("\"\"", "\"")),
        None => (!text.is_empty()).then(|| text.to_owned()),
    }
}

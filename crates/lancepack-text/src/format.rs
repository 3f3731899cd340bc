//! Numbers, sizes and tables, as every report writes them.

use std::ops::Range;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use thousands::Separable;

/// A table without lines. The columns at the positions `numbers` are aligned to the right.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, numbers: Range<usize>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut().take(numbers.end).skip(numbers.start) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

/// A title with indented lines below it, unless there are no lines.
pub(crate) fn section(title: &str, lines: &[String]) -> Option<String> {
    let items = lines.iter().map(|line| format!("\n  {}", printable(line)));
    (!lines.is_empty()).then(|| format!("{title}{}", String::from_iter(items)))
}

pub(crate) fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub(crate) fn count(number: u64) -> String {
    number.separate_with_commas()
}

pub(crate) fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Escapes all control characters, so that a name or a value from a table stays on its line.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_debug().collect() } else { vec![c] }).collect()
}

/// A command line that runs `arguments` on a table, quoted for a shell.
pub fn command(arguments: &str, table: &str) -> String {
    // A command on a whole namespace names no table.
    if table.is_empty() { format!("lancepack {arguments}") } else { format!("lancepack {arguments} {}", quoted(table)) }
}

pub(crate) fn quoted(word: &str) -> std::borrow::Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

//! Asks one question of each table of a database.

use std::sync::Arc;

use lancepack_core::ErrorKind;
use lancepack_table::Table;

use super::member::FoundTable;
use crate::{Error, Result};

/// What was found out about one table of a database.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TableReport<T> {
    /// The table's name in its catalogue, or else its path from the database.
    pub name: String,
    /// What opens the table alone, as [`FoundTable::uri`] does.
    pub uri: String,
    /// What reports call the table.
    pub reported_name: String,
    /// The report, or why there is none.
    pub outcome: Result<T, Arc<Error>>,
}

/// One table's failure stops no other. The tables that failed come first, and then those of the greatest `need`.
pub(crate) async fn report_on_each<T, F: Future<Output = Result<T>>, Need: Ord>(
    tables: Vec<FoundTable>,
    report: impl Fn(Table) -> F,
    need: impl Fn(&T) -> Need,
) -> Result<Vec<TableReport<T>>> {
    let mut reports = Vec::new();
    for FoundTable { name, uri, reported_name, table } in tables {
        let outcome = match table {
            Ok(table) => match report(table).await {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                outcome => outcome.map_err(Arc::new),
            },
            Err(error) => Err(error),
        };
        reports.push(TableReport { name, uri, reported_name, outcome });
    }
    reports.sort_by_key(|each| each.outcome.as_ref().ok().map(|report| std::cmp::Reverse(need(report))));
    Ok(reports)
}

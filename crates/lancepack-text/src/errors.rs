//! Errors as the command and Python show them. The library names no flag, so each adds its own spelling.

use lancepack::{Error, ErrorKind, TableOutcome};
use lancepack_core::Error as FileError;
use lancepack_plan::Error as PlanError;
use lancepack_table::{Conflict, Error as TableError, Protocol};

use crate::format::section;

/// What to say after a panic of our own.
pub const BUG: &str = "lancepack has a bug, and stopped; RUST_BACKTRACE=1 shows where";

/// Where a message is read, which decides how it spells options and operations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    /// `--assume-no-clones`, and `lancepack repair`.
    Command,
    /// `assume_no_clones=True`, and `lancepack.repair(table)`.
    Python,
}

impl Interface {
    /// The message of an error, followed by the option or the operation that helps.
    pub fn error(self, error: &Error) -> String {
        format!("{error}{}", self.remedy(error).unwrap_or_default())
    }

    /// The message of an error about a location without a table, with the tables that the user may have meant.
    pub fn error_with_suggestions(self, error: &Error, tables_nearby: &[String]) -> String {
        self.error(error) + &section(". Did you mean one of these?", tables_nearby).unwrap_or_default()
    }

    /// Prepares the outcomes of a pass for showing: puts the worst table first, and adds a remedy to each error.
    pub fn present(self, outcomes: &mut [TableOutcome]) {
        TableOutcome::sort_worst_first(outcomes);
        for TableOutcome { errors, failures, .. } in outcomes {
            errors.iter_mut().zip(failures).for_each(|(message, error)| message.extend(self.remedy(error)));
        }
    }

    fn remedy(self, error: &Error) -> Option<String> {
        let switch = |name: &str| self.either(format!("--{}", name.replace('_', "-")), format!("{name}=True"));
        let operation = |name: &str| self.either(format!("`lancepack {name}`"), format!("`lancepack.{name}`"));
        Some(match (error, error.file_error()) {
            (Error::PossibleClone { .. }, _) => {
                format!(". If no table is a clone of this one, give {}", switch("assume_no_clones"))
            }
            (Error::Table { source: TableError::OtherProtocol { uri, protocol, .. } }, _) => {
                let namespace = self.either("--namespace and --namespace-property", "namespace_client");
                let by_name = format!("by its name, with {namespace}");
                let by_uri = |protocol: &Protocol| format!("as {}", protocol.spell(uri));
                let ways = match protocol {
                    Some(protocol @ Protocol::DynamoDb { .. }) => by_uri(protocol),
                    None if uri.starts_with("s3://") => {
                        format!("{by_name}, or {}", by_uri(&Protocol::DynamoDb { table: "NAME".to_owned() }))
                    }
                    _ => by_name,
                };
                format!(". Open the table as its writers do: {ways}")
            }
            (Error::Index { source: lancepack_index::Error::IndexExists { .. } }, _) => {
                format!("; give {} to build it anew, or choose another name", switch("replace"))
            }
            (Error::DataLoss { .. }, _) => format!(". Otherwise repair with {}", switch("accept_data_loss")),
            (Error::Plan { source: PlanError::IndexInTheWay { .. } }, _) => {
                format!("; give {} and rebuild it afterwards", switch("drop_index_coverage"))
            }
            _ if matches!(error.conflict_reason(), Some(Conflict::NewIndexNotRemappable { .. })) => {
                format!("; see {}", switch("drop_index_coverage"))
            }
            (Error::Plan { source: PlanError::SortingBalanced }, _) => format!("; run {}", operation("migrate")),
            (Error::Table { source: TableError::OldWriterDefect { .. } }, _) => {
                format!(": run {}", operation("repair"))
            }
            // The library's advice starts with the name of the operation.
            (Error::Table { source: TableError::Balanced { instead, .. } }, _) => {
                format!(": use {}", operation(instead.split(' ').next()?))
            }
            (_, Some(FileError::Spill { .. })) => {
                format!("; {} names another directory", self.either("--spill-dir", "spill_dir"))
            }
            (Error::LatestDamaged { .. } | Error::IndicesDamaged { .. }, _)
            | (_, Some(FileError::Missing { .. } | FileError::Damaged { .. })) => {
                let dry_run = self.either("lancepack repair --dry-run", "lancepack.repair(table, dry_run=True)");
                format!("; `{dry_run}` says what can be done")
            }
            _ => return None,
        })
    }

    fn either<T>(self, for_command: T, for_python: T) -> T {
        if self == Self::Command { for_command } else { for_python }
    }
}

/// The name of a kind of error in JSON, such as `conflict`.
pub fn kind_name(kind: ErrorKind) -> String {
    if kind == ErrorKind::CommitUnknown { "commit_unknown".to_owned() } else { format!("{kind:?}").to_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interface_spells_the_option_that_the_library_leaves_out() {
        let error = Error::DataLoss { problems: Vec::new(), losses: Vec::new() };
        assert!(!error.to_string().contains("accept"));
        assert!(Interface::Command.error(&error).ends_with("repair with --accept-data-loss"));
        assert!(Interface::Python.error(&error).ends_with("repair with accept_data_loss=True"));
    }
}

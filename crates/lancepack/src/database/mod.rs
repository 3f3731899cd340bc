//! Many tables: those under a directory or a prefix, or those in a namespace.

mod clones;
mod discover;
mod member;
mod neighbours;
mod registered;
mod reports;
mod selection;
mod walk;

use lancepack_catalog::{Address, Catalog};
use lancepack_store::{Store, Workers};

pub(crate) use self::clones::CloneSearch;
use self::discover::find_tables;
pub(crate) use self::discover::tables_near;
pub use self::member::FoundTable;
pub(crate) use self::member::Member;
pub(crate) use self::neighbours::TableClone;
use self::registered::{list_namespace, read_as_catalogues};
pub use self::reports::TableReport;
pub(crate) use self::reports::report_on_each;
pub use self::selection::Selection;
use crate::{Error, Result};

/// Where a command on many tables finds them.
#[derive(Debug)]
pub(crate) enum Database {
    Directory(Address),
    /// The table or the child namespace of this name, or all of the namespace if the name is empty.
    Namespace(Catalog, String),
}

impl Database {
    /// `location` is a name if the catalog has a namespace, and otherwise a path or a URI.
    pub(crate) fn new(catalog: &Catalog, location: &str) -> Result<Self> {
        Ok(match catalog.has_namespace() {
            true => Self::Namespace(catalog.clone(), location.to_owned()),
            false => Self::Directory(catalog.address_of(location)?),
        })
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Directory(root) => root.name(),
            Self::Namespace(_, name) => format!("the namespace {name}").trim_end().to_owned(),
        }
    }

    /// The directory that all the tables are under, if there is one.
    pub(crate) fn directory(&self) -> Option<&Store> {
        match self {
            Self::Directory(root) => Some(root.store()),
            Self::Namespace(catalog, _) => catalog.root(),
        }
    }

    /// The tables, in the order of their names. It fails if there is none.
    ///
    /// A directory that `is_known` to be a table with no other inside is not listed.
    pub(crate) async fn members(&self, workers: &Workers, is_known: impl Fn(&Store) -> bool) -> Result<Vec<Member>> {
        let mut members = match self {
            Self::Directory(root) => read_as_catalogues(find_tables(workers, root, is_known).await?).await,
            Self::Namespace(catalog, name) => list_namespace(catalog, name).await?,
        };
        members.sort_by(|a, b| a.name.cmp(&b.name));
        match self {
            _ if !members.is_empty() => Ok(members),
            Self::Directory(root) => Err(Error::NoTables { uri: root.name() }),
            Self::Namespace(_, name) => Err(Error::NoTablesInNamespace { name: name.clone() }),
        }
    }

    /// Opens the chosen tables, in the order of their names. A table that cannot be opened stops no other.
    pub(crate) async fn open_all(&self, workers: &Workers, selection: &Selection) -> Result<Vec<FoundTable>> {
        let mut found = Vec::new();
        let patterns = selection.patterns(self.directory())?;
        for member in self.members(workers, |_| false).await? {
            workers.check()?;
            if patterns.choose(&member) {
                found.extend(member.open(selection.branch.as_deref()).await);
            }
        }
        if found.is_empty() { Err(Error::NothingSelected { uri: self.name() }) } else { Ok(found) }
    }
}

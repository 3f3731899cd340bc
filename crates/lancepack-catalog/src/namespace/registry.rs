//! Reads `__manifest`, the table in which a directory namespace or a LanceDB database registers its other tables.

use std::collections::{BTreeMap, HashMap};

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lancepack_core::Error as FileError;
use lancepack_store::Store;
use lancepack_table::{Error as TableError, Protocol, Result, Snapshot, Table, Version};

use crate::{Error, TableId};

const FLAGS: &str = "lance.namespace.manifest.reader_feature_flags";
/// An id has `%24` for each `$` in a name, and `%25` for each `%`.
const ESCAPED_NAMES: u64 = 1;
/// A directory namespace leaves this file in each table that it has declared.
const DECLARED_MARKER: &str = ".lance-reserved";

/// What the `__manifest` of one directory says.
#[derive(Debug, Default)]
pub struct Registry {
    /// The location of each table, from the directory.
    tables: BTreeMap<TableId, String>,
    /// The latest version of each table whose versions are rows here, as they are from pylance 6.
    versions: HashMap<TableId, Version>,
}

impl Registry {
    /// The name of the table that this reads.
    pub const NAME: &str = "__manifest";

    /// Reads the `__manifest` in `root`. If there is none, no table is registered.
    pub async fn read(root: &Store) -> Result<Self> {
        let table = match Table::open_store(root.child(Self::NAME)?).await {
            Err(TableError::NotATable { .. }) => return Ok(Self::default()),
            table => table?.skip_first_refresh(),
        };
        table.check_newest_is_there().await?;
        let (latest, file) = (table.latest().await?, table.store().uri());
        let flags = latest.table_metadata().get(FLAGS).map_or("0", String::as_str);
        let is_escaped = match flags.trim().parse::<u64>() {
            Ok(flags) if flags & !ESCAPED_NAMES == 0 => flags == ESCAPED_NAMES,
            _ => return Err(Error::LaterFormat { file, flags: flags.to_owned() }.into()),
        };
        let damaged = |problem: lancepack_core::Cause| TableError::from(FileError::damaged(&file, problem));
        let mut scan = match latest.scan(Some(&["object_id", "object_type", "location"])).await {
            Err(error @ TableError::NoSuchColumn { .. }) => return Err(damaged(error.into())),
            scan => scan?,
        };
        let mut registry = Self::default();
        while let Some(batch) = scan.next_batch().await? {
            let columns = batch.columns().iter().map(|column| cast(column, &DataType::Utf8));
            let columns = columns.collect::<Result<Vec<_>, _>>().map_err(|error| damaged(error.into()))?;
            let [ids, kinds, locations] = [0, 1, 2].map(|position| columns[position].as_string::<i32>().iter());
            for ((id, kind), location) in ids.zip(kinds).zip(locations) {
                let id = id.ok_or_else(|| damaged("a row has no object_id".into()))?;
                let unescaped = |name: &str| name.replace("%24", "$").replace("%25", "%");
                let names = id.split('$').map(|name| if is_escaped { unescaped(name) } else { name.to_owned() });
                registry.add(names.collect(), kind, location);
            }
        }
        Ok(registry)
    }

    fn add(&mut self, mut names: Vec<String>, kind: Option<&str>, location: Option<&str>) {
        match (kind, location) {
            (Some("table"), Some(location)) => {
                _ = self.tables.insert(TableId(names), location.trim_end_matches('/').into())
            }
            (Some("table_version"), _) if let Some(Ok(version)) = names.pop().map(|last| last.parse()) => {
                let latest = self.versions.entry(TableId(names)).or_default();
                *latest = Version(version).max(*latest);
            }
            _ => {}
        }
    }

    /// Each registered table, with its path from the directory.
    pub fn tables(&self) -> &BTreeMap<TableId, String> {
        &self.tables
    }

    /// Whether a table that was opened without a catalogue's record has the marker that a directory namespace leaves.
    pub async fn may_manage(table: &Table) -> Result<bool> {
        let store = table.store();
        Ok(store.parent().is_some() && !table.protocol().keeps_record() && store.exists(DECLARED_MARKER).await?)
    }

    /// Fails if the `__manifest` beside a table has `latest` as the table's latest version. That table's readers ask
    /// `__manifest` for its versions, and would not see a plain put. Rows that the table has outgrown are out of use.
    ///
    /// Only a table that [may be managed](Self::may_manage) needs this.
    pub async fn check_does_not_manage(latest: &Snapshot) -> Result<()> {
        let store = latest.table().store();
        let Some((root, name)) = store.parent() else { return Ok(()) };
        let registry = match Self::read(&root).await {
            // Credentials for one table can tell nothing about its neighbours.
            Err(_) if root.is_denied().await => return Ok(()),
            registry => registry?,
        };
        let registered = registry.tables.iter().filter(|(_, location)| **location == name).map(|(id, _)| id.clone());
        let mut ids = registered.chain(name.strip_suffix(".lance").map(|name| TableId(vec![name.to_owned()])));
        if !ids.any(|id| registry.versions.get(&id).is_some_and(|recorded| *recorded >= latest.version())) {
            return Ok(());
        }
        let sign = format!("{} records its versions", root.name_of(Self::NAME));
        Err(TableError::OtherProtocol { uri: store.uri(), protocol: Some(Protocol::DirectoryNamespace), sign })
    }
}

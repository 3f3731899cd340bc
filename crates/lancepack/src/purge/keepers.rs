//! Finds what keeps deleted rows out of a purge's reach: tags, branches, clones, and files that are not the table's to remove.

use std::collections::BTreeSet;

use lancepack_fragment::{ErrorKind, Store};
use lancepack_table::{Snapshot, Table};

use crate::files::{FileSet, list_table, read_unless_removed};
use crate::{Engine, Result};

/// A shallow clone, and the files that it needs.
pub(super) struct TableClone {
    pub uri: String,
    pub needed: FileSet,
}

impl Engine {
    /// The tables in the same directory that have base paths. A table does not record its clones, so no others can be found.
    pub(super) async fn clones_beside(&self, table: &Table) -> Result<Vec<TableClone>> {
        let (main, _) = table.main_directory().await?;
        let own = main.uri();
        let Some((parent, _)) = main.parent() else { return Ok(Vec::new()) };
        let mut clones = Vec::new();
        // Whoever may write to a table need not be allowed to read what is beside it.
        for name in parent.names("").await.unwrap_or_default() {
            self.workers.check()?;
            let Some(other) = open_with_bases(&parent, &name, &own).await else { continue };
            let mut needed = FileSet::default();
            self.add_files_of_clone(&mut needed, &other).await?;
            clones.push(TableClone { uri: other.store().uri(), needed });
        }
        Ok(clones)
    }

    /// Names what needs one of the table's files other than those that `is_clean` accepts.
    pub(super) async fn find_keepers(
        &self,
        table: &Table,
        clones: &[TableClone],
        is_clean: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let files = list_table(table.store()).await?.files;
        let doubtful: Vec<_> =
            files.iter().filter(|file| !is_clean(&file.path) && !file.path.starts_with("_transactions/")).collect();
        let keeps_any = |needed: &FileSet| doubtful.iter().any(|file| needed.may_contain(&file.path));
        let mut keepers = Vec::new();
        let mut pins: Vec<_> = table.pins().await?.into_iter().map(|pin| (format!("The {pin}"), pin.version)).collect();
        let detached = table.versions().await?.into_iter().filter(|version| version.is_detached());
        pins.extend(detached.map(|version| ("A detached commit".to_owned(), version)));
        for (name, version) in pins {
            let Some(snapshot) = read_unless_removed(table, version).await? else { continue };
            let mut needed = FileSet::default();
            needed.add(&snapshot).await?;
            if keeps_any(&needed) || table.transaction_may_hold_values(version).await? {
                keepers.push(format!("{name} keeps version {version}. Delete it, and purge again."));
            }
        }
        // A branch that is purged answers for its own files. `other_locations` names those of its parents.
        let is_main = table.main_directory().await?.1.is_none();
        for branch in table.other_branches().await?.iter().filter(|_| is_main) {
            keepers.push(format!(
                "The branch at {} has a history of its own. Delete it, and purge again.",
                branch.store().uri()
            ));
        }
        for clone in clones.iter().filter(|clone| keeps_any(&clone.needed)) {
            keepers.push(format!(
                "The clone {} needs old files of this table. Purge or remove it, and purge again.",
                clone.uri
            ));
        }
        if !table.store().names("_mem_wal").await?.is_empty() {
            keepers.push("The write-ahead log in _mem_wal has copies of rows, and only Lance can trim it.".to_owned());
        }
        Ok(keepers)
    }

    /// Names the base paths under which a version has a file other than those that `is_clean` accepts.
    pub(super) async fn other_locations(
        &self,
        latest: &Snapshot,
        is_clean: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let mut named = FileSet::default();
        match self.add_files_with_base_paths(&mut named, latest.table()).await {
            // The cleanup will say what is wrong with it.
            Err(error) if error.kind() == ErrorKind::Damaged => {}
            outcome => outcome?,
        }
        let own = latest.table().store().name_of("");
        let foreign = named.names().filter(|name| !name.starts_with(&own) && !is_clean(name));
        let directories: BTreeSet<_> = foreign.filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        let describe = |directory| {
            format!("Old files in {directory} are outside this table. Purge the table that owns them, or remove them.")
        };
        Ok(directories.into_iter().map(describe).collect())
    }
}

async fn open_with_bases(parent: &Store, name: &str, own_uri: &str) -> Option<Table> {
    let store = parent.open_other(&parent.name_of(name)).ok().filter(|store| store.uri() != own_uri)?;
    let table = Table::open_store(store).await.ok()?;
    let has_bases = table.latest().await.ok()?.base_paths().next().is_some();
    has_bases.then_some(table)
}

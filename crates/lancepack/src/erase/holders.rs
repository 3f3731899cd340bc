//! Finds the data files that hold the rows to erase, in every version of every branch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lancepack_core::ErrorKind;
use lancepack_fragment::{DataFileRef, Field, FragmentFiles};
use lancepack_store::Workers;
use lancepack_table::{Snapshot, Table};
use roaring::RoaringBitmap;

use super::keys::{Key, Values};
use crate::files::unless_removed;
use crate::{Error, Result};

/// A file's absolute name. Branches may give one name to different files.
pub(super) fn name_of(file: &DataFileRef) -> String {
    file.directory.name_of(&file.path)
}

pub(super) struct Holders {
    /// The key as the user has named it.
    column: String,
    values: Arc<Values>,
    keys: Vec<Arc<Key>>,
    /// For each file that has the key, the id of that field and the rows that match.
    matches: HashMap<String, (i32, RoaringBitmap)>,
    /// For each file that has been in a fragment together with the key, the rows that matched there.
    beside_key: HashMap<String, RoaringBitmap>,
    /// Whether some version's key could not be read, so that it may have rows which the search did not find.
    pub has_met_damage: bool,
}

impl Holders {
    pub(super) fn new(column: &str, values: Arc<Values>) -> Self {
        let (keys, matches, beside_key) = Default::default();
        Self { column: column.trim().to_owned(), values, keys, matches, beside_key, has_met_damage: false }
    }

    /// Reads the key in each file that has not been read yet. Fails if no version has the key, or if a value does not fit
    /// the type that the key has in the newest version that has it.
    pub(super) async fn search(&mut self, workers: &Workers, branches: &[Table]) -> Result<()> {
        let mut problem = None;
        for table in branches {
            let mut versions = table.versions().await?;
            versions.sort_by_key(|version| (version.is_detached(), std::cmp::Reverse(*version)));
            let mut reader = table.read_versions(versions);
            while let Some((version, outcome)) = reader.next().await {
                let Some(snapshot) = unless_removed(table, version, outcome).await? else { continue };
                snapshot.check_understood()?;
                if let Some(condition) = table.delete_condition(version).await? {
                    self.is_named_in(&condition);
                }
                match self.key_in(&snapshot)? {
                    // Damage is judged once it is known whether the version has to stay.
                    Some(key) => match self.add(workers, &snapshot, key).await {
                        Err(error) if error.kind() == ErrorKind::Damaged => self.has_met_damage = true,
                        outcome => outcome?,
                    },
                    None => problem = problem.or(snapshot.schema().find_path(&self.column).err()),
                }
            }
        }
        match self.keys.first().map_or(problem, |key| key.misfit.clone()) {
            Some(problem) => Err(Error::BadKey { key: self.column.clone(), problem }),
            None => Ok(()),
        }
    }

    /// Whether a delete's condition has one of the values, which then counts as found.
    pub(super) fn is_named_in(&self, condition: &str) -> bool {
        self.values.are_named_in(condition, &self.column)
    }

    /// The key by its name, or else by the files that have it, since it may have had another name in this version.
    fn key_in(&mut self, snapshot: &Snapshot) -> Result<Option<Arc<Key>>> {
        let path = match snapshot.schema().find_path(&self.column) {
            Ok(path) => path,
            Err(_) => {
                let mut ids = HashSet::new();
                for fragment in snapshot.fragments() {
                    let files = snapshot.files_of(fragment)?.files;
                    ids.extend(files.iter().filter_map(|file| Some(self.matches.get(&name_of(file))?.0)));
                }
                let id = snapshot.schema().all_fields().map(Field::id).find(|id| ids.contains(id));
                let leads_there = |field: &&Field| field.descendants().any(|below| Some(below.id()) == id);
                snapshot.schema().all_fields().filter(leads_there).cloned().collect()
            }
        };
        if !path.is_empty() && self.keys.iter().all(|key| key.path() != path) {
            self.keys.push(Arc::new(Key::new(path.clone(), &self.values)?));
        }
        Ok(self.keys.iter().find(|key| key.path() == path).cloned())
    }

    async fn add(&mut self, workers: &Workers, snapshot: &Snapshot, key: Arc<Key>) -> Result<()> {
        workers.start_stage("looking for the rows", 0)?;
        let id = key.field_id();
        let fragments =
            snapshot.fragments().iter().map(|each| snapshot.files_of(each)).collect::<Result<Vec<_>, _>>()?;
        let mut unread = Vec::new();
        for files in &fragments {
            let file = files.files.iter().find(|file| file.field_ids.contains(&id));
            let file = file.filter(|file| self.matches.get(&name_of(file)).is_none_or(|(known, _)| *known != id));
            unread.extend(file.map(|file| FragmentFiles { files: vec![file.clone()], ..files.clone() }));
        }
        let shared = workers.clone();
        let find = async move |file: FragmentFiles| {
            Ok::<_, Error>((name_of(&file.files[0]), (id, key.find_in(file, &shared).await?)))
        };
        self.matches.extend(workers.map_reads(snapshot.table().store(), unread, find).await?);
        for files in &fragments {
            let rows = self.matching(files, id);
            files.files.iter().for_each(|file| *self.beside_key.entry(name_of(file)).or_default() |= &rows);
        }
        Ok(())
    }

    fn matching(&self, fragment: &FragmentFiles, id: i32) -> RoaringBitmap {
        let file = fragment.files.iter().find(|file| file.field_ids.contains(&id));
        file.and_then(|file| self.matches.get(&name_of(file))).map(|(_, rows)| rows.clone()).unwrap_or_default()
    }

    /// The id of the key's field in a version, once the version's files have been read. A version that was committed
    /// after the search may have new ones.
    pub(super) async fn key_id(&mut self, workers: &Workers, snapshot: &Snapshot) -> Result<Option<i32>> {
        let Some(key) = self.key_in(snapshot)? else { return Ok(None) };
        self.add(workers, snapshot, key.clone()).await.map(|()| Some(key.field_id()))
    }

    /// The rows to erase from a fragment. A version without the key goes by the versions that share its files, and gives
    /// `None` if none does.
    pub(super) fn rows_in(&self, fragment: &FragmentFiles, key_id: Option<i32>) -> Option<RoaringBitmap> {
        match key_id {
            Some(id) => Some(self.matching(fragment, id)),
            None => fragment
                .files
                .iter()
                .filter_map(|file| self.beside_key.get(&name_of(file)))
                .cloned()
                .reduce(|a, b| a | b),
        }
    }

    /// Notes a fragment whose files were written without the rows, so that it is known even where it has no key.
    pub(super) fn note_erased(&mut self, fragment: &FragmentFiles) {
        fragment.files.iter().for_each(|file| _ = self.beside_key.entry(name_of(file)).or_default());
    }

    /// Whether the file has held a matching row in any version. The row may have another key by now.
    pub(super) fn has_held(&self, name: &str) -> bool {
        self.beside_key.get(name).is_some_and(|rows| !rows.is_empty())
    }
}

//! Finds out which files of a database's tables the others need, as a shallow clone does.

use std::sync::Arc;

use lancepack_fragment::Store;
use lancepack_table::Table;

use crate::database::Member;
use crate::files::FileSet;
use crate::{Engine, Error};

#[derive(Default)]
pub(super) struct SharedFiles {
    /// The files that any table needs outside its own directory.
    pub needed: FileSet,
    doubts: Vec<Doubt>,
}

/// A table that cannot be read in full, so that it may need more files than are known.
struct Doubt {
    error: Arc<Error>,
    /// The other tables whose files those can be, or `None` if they can be any.
    sources: Option<Vec<String>>,
}

impl SharedFiles {
    pub(super) async fn among(engine: &Engine, members: &[Member]) -> Self {
        let mut shared = Self::default();
        for member in members {
            let mut needed = FileSet::default();
            let table = Table::open_store(member.store.clone()).await.map_err(Error::from);
            let doubt = match table {
                Ok(table) => match engine.add_files_of_clone(&mut needed, &table).await {
                    Ok(()) => None,
                    Err(error) => Some((error, sources_of(&table, members).await)),
                },
                Err(error) => Some((error, None)),
            };
            shared.doubts.extend(doubt.map(|(error, sources)| Doubt { error: Arc::new(error), sources }));
            let own = member.store.name_of("");
            shared.needed.absorb(needed, |name| !name.starts_with(&own));
        }
        shared
    }

    /// Why it is not known which of a table's files others need, if it is not.
    pub(super) fn doubt_about(&self, member: &Member) -> Option<Arc<Error>> {
        let uri = member.store.uri();
        let applies = |doubt: &&Doubt| doubt.sources.as_ref().is_none_or(|sources| sources.contains(&uri));
        self.doubts.iter().find(applies).map(|doubt| doubt.error.clone())
    }
}

/// The other members that a table's base paths lead to. A path that leads to none may be another spelling of any.
async fn sources_of(table: &Table, members: &[Member]) -> Option<Vec<String>> {
    let member_at =
        |base: &Store| members.iter().find(|member| base.name_of("").starts_with(&member.store.name_of("")));
    let bases = table.known_base_paths().await.ok()??;
    let sources: Option<Vec<_>> = bases.iter().map(|base| Some(member_at(base)?.store.uri())).collect();
    Some(sources?.into_iter().filter(|uri| *uri != table.store().uri()).collect())
}

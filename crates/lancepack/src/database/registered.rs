//! Gives tables the names that their catalogue has for them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use lancepack_catalog::{Catalog, Registry, TableId};
use lancepack_store::Store;
use lancepack_table::Protocol;

use super::Member;
use crate::{Error, Result};

/// The tables that a namespace has at or under `name`. A table that is registered under several names is there once.
pub(super) async fn list_namespace(catalog: &Catalog, name: &str) -> Result<Vec<Member>> {
    let (mut members, mut positions) = (Vec::<Member>::new(), HashMap::<_, usize>::new());
    for member in catalog.tables(name).await?.into_iter().map(Member::from) {
        match member.store().map(|store| positions.entry(store.name())) {
            Some(Entry::Occupied(first)) => members[*first.get()].ids.extend(member.ids),
            place => {
                place.into_iter().for_each(|place| _ = place.or_insert(members.len()));
                members.push(member);
            }
        }
    }
    Ok(members)
}

/// Applies each `__manifest` among the tables of a directory to the tables around it.
pub(super) async fn read_as_catalogues(mut members: Vec<Member>) -> Vec<Member> {
    let registries = Vec::from_iter(members.iter().filter_map(|member| {
        let (root, _) = member.store()?.parent().filter(|(_, name)| name == Registry::NAME)?;
        Some((root, member.paths.first()?.strip_suffix(Registry::NAME)?.to_owned()))
    }));
    // A catalogue inside another's directory comes later, and so has the last word on its own tables.
    for (root, path) in &registries {
        let ids = Registry::read(root).await.map(|registry| ids_by_location(root, &registry));
        let ids = ids.map_err(|error| Arc::new(Error::from(error)));
        for member in members.iter_mut().filter(|member| !is_registry(member)) {
            let Some(below) = member.paths.iter().find_map(|each| each.strip_prefix(path)) else { continue };
            match &ids {
                // Any table may have a name that a pattern is meant to exclude.
                Err(error) => member.failure = Some(error.clone()),
                Ok(ids) if let Some(ids) = member.store().and_then(|store| ids.get(&store.name())) => {
                    // A table at the root goes by the name of its directory too, whatever is registered.
                    let listed = below.strip_suffix(".lance").filter(|name| !name.contains('/'));
                    let listed = listed.map(|name| TableId(vec![name.to_owned()]));
                    if let Some(id) = ids.iter().find(|id| Some(*id) != listed.as_ref()) {
                        (member.name, member.goes_by_name) = (format!("{path}{id}"), true);
                    }
                    member.ids = ids.iter().cloned().chain(listed).collect();
                }
                Ok(_) => {}
            }
        }
    }
    // The files of a deregistered table stay. LanceDB names every table that needs no registration `NAME.lance`.
    let is_deregistered = |member: &Member| {
        let is_in_catalogue = |path: &String| registries.iter().any(|(_, root)| path.starts_with(root));
        let is_known = !member.ids.is_empty() || member.name.ends_with(".lance") || is_registry(member);
        !is_known && member.failure.is_none() && member.paths.iter().any(is_in_catalogue)
    };
    // A catalogue's own writers use neither DynamoDB nor a lock.
    let is_plain =
        |member: &Member| member.address.as_ref().is_some_and(|address| address.protocol() == Protocol::Plain);
    members.retain(|member| if is_registry(member) { is_plain(member) } else { !is_deregistered(member) });
    members
}

fn is_registry(member: &Member) -> bool {
    member.store().and_then(Store::parent).is_some_and(|(_, name)| name == Registry::NAME)
}

/// The names of each registered table, by its absolute location with its links resolved.
fn ids_by_location(root: &Store, registry: &Registry) -> HashMap<String, Vec<TableId>> {
    let mut ids = HashMap::<_, Vec<_>>::new();
    for (id, location) in registry.tables() {
        // No walk finds a table at a location that is no valid path.
        if let Ok(store) = root.child(location).and_then(|store| store.open_other(&store.uri())) {
            ids.entry(store.name()).or_default().push(id.clone());
        }
    }
    ids
}

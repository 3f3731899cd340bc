//! Gives new fragments their ids. A table is scanned in the order of those ids, so the ids decide the order of rows.

use std::collections::{BTreeMap, HashSet};

use lancepack_rows::FragmentId;
use lancepack_table::{Conflict, Error as TableError, Fragment, Group, Snapshot};

use crate::{Error, Result};

/// The fragments that come after the first rewritten one in scan order, and are not rewritten.
pub(super) fn overtaken_fragments(snapshot: &Snapshot, groups: &[Group]) -> Vec<FragmentId> {
    let rewritten: HashSet<_> = groups.iter().flat_map(Group::old_ids).collect();
    let later = snapshot.fragments().iter().map(Fragment::id).skip_while(|id| !rewritten.contains(id));
    later.filter(|id| !rewritten.contains(id)).collect()
}

/// Reserves ids, and hands them out in scan order. Returns the reservation's version, and the groups rebased on it.
///
/// With `preserve_order`, each later fragment that is not rewritten gets a new id too, in a group of its own.
pub(super) async fn assign_fragment_ids(
    latest: &Snapshot,
    mut groups: Vec<Group>,
    preserve_order: bool,
) -> Result<(Snapshot, Vec<Group>)> {
    let count_outputs = |groups: &[Group]| groups.iter().map(|group| group.new_fragments().len()).sum::<usize>();
    let to_renumber = |snapshot: &Snapshot, groups: &[Group]| match preserve_order {
        true => overtaken_fragments(snapshot, groups),
        false => Vec::new(),
    };
    let ids_needed = |snapshot: &Snapshot| (count_outputs(&groups) + to_renumber(snapshot, &groups).len()) as u32;
    if ids_needed(latest) == 0 {
        return Ok((latest.clone(), groups));
    }
    // Whatever is appended after the reservation gets higher ids, and so stays behind our fragments.
    let mut ids = match latest.reserve(ids_needed).await {
        // A reservation names none of our files, so reserving again after an unknown outcome is safe.
        Err(TableError::CommitUnknown { version, source }) => {
            tracing::info!(%source, "reserving fragment ids again");
            return Err(Error::conflict(version, Conflict::ReservationUnknown));
        }
        reserved => reserved?,
    };
    let base = ids.snapshot().clone();
    for group in &mut groups {
        group.rebase(&base).await?;
    }
    for id in to_renumber(&base, &groups) {
        groups.push(Group::renumber(&base, id)?);
    }
    if count_outputs(&groups) > ids.len() {
        return Err(Error::conflict(base.version(), Conflict::FragmentsRenumbered));
    }
    let position: BTreeMap<_, _> = base.fragments().iter().map(Fragment::id).zip(0..).collect();
    groups.sort_by_cached_key(|group| group.old_ids().next().map(|id| position[&id]));
    groups.iter_mut().for_each(|group| group.assign_ids(&mut ids));
    Ok((base, groups))
}

//! Fragment ids are validated on every attempt to commit.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;

use super::*;

#[derive(Debug, Clone)]
enum Action {
    Reserve(u32),
    Append,
    /// Renumbers the first fragments with these ids.
    Commit(Vec<u32>),
    /// The same, with ids that are reserved and unspent.
    CommitFree,
    Restore(prop::sample::Index),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        2 => (1..4u32).prop_map(Action::Reserve),
        1 => Just(Action::Append),
        5 => prop::collection::vec(0..10u32, 1..3).prop_map(Action::Commit),
        2 => Just(Action::CommitFree),
        1 => any::<prop::sample::Index>().prop_map(Action::Restore),
    ]
}

async fn renumber(snapshot: &Snapshot, ids: &[u32]) -> Result<Snapshot> {
    let group = |(fragment, &id): (&Fragment, &u32)| {
        let mut group = Group::renumber(snapshot, fragment.id()).unwrap();
        group.assign_ids(&mut [FragmentId(id)].into_iter());
        group
    };
    Rewrite::new(snapshot, snapshot.fragments().iter().zip(ids).map(group).collect()).commit().await
}

async fn check(actions: Vec<Action>) {
    let mut latest = table(&[2, 2], FileVersion::STABLE, false).await;
    let first_full = latest.version().0;
    let mut free = BTreeSet::new();
    let mut spent = HashSet::from([0, 1]);
    for action in actions {
        match action {
            Action::Reserve(count) => {
                let reservation = latest.reserve(|_| count).await.unwrap();
                assert_eq!(reservation.len(), count as usize);
                assert!(reservation.into_iter().all(|id| !spent.contains(&id.0) && free.insert(id.0)));
            }
            Action::Append => {
                let id = latest.append(&[batch(0..1)]).await.unwrap().fragments().last().unwrap().id().0;
                assert!(!free.contains(&id) && spent.insert(id));
            }
            Action::Restore(index) => {
                let version = first_full + index.index((latest.version().0 - first_full + 1) as usize) as u64;
                latest.table().at(Version(version)).await.unwrap().restore().await.unwrap();
            }
            Action::Commit(_) | Action::CommitFree => {
                let ids = if let Action::Commit(ids) = action { ids } else { free.iter().copied().take(2).collect() };
                let in_use = |id: FragmentId| latest.fragment(id).is_some();
                match renumber(&latest, &ids).await {
                    Ok(_) => assert!(ids.iter().all(|id| free.remove(id) && spent.insert(*id))),
                    Err(error) => {
                        assert_eq!(latest.table().latest_version().await.unwrap(), latest.version());
                        let is_right = match error {
                            Error::IdTwice { .. } => ids[0] == ids[1],
                            Error::IdInUse { id } => in_use(id),
                            Error::IdSpent { id, .. } => spent.contains(&id.0) && !in_use(id),
                            Error::IdNotReserved { id } => !free.contains(&id.0),
                            _ => false,
                        };
                        assert!(is_right, "{ids:?}: {error}");
                    }
                }
            }
        }
        latest = latest.refreshed().await.unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn only_reserved_and_unspent_ids_are_committed(actions in prop::collection::vec(action(), 1..20)) {
        block_on(check(actions));
    }
}

#[tokio::test]
async fn each_wrong_id_has_its_own_error() {
    let start = table(&[2, 2], FileVersion::STABLE, false).await;
    let reserved = start.reserve(|_| 3).await.unwrap();
    assert_eq!(reserved.map(|id| id.0).collect::<Vec<_>>(), [2, 3, 4]);
    let latest = renumber(&renumber(&start, &[2, 3]).await.unwrap(), &[4]).await.unwrap();
    assert!(matches!(renumber(&latest, &[3]).await, Err(Error::IdInUse { .. })));
    assert!(matches!(renumber(&latest, &[9, 9]).await, Err(Error::IdTwice { .. })));
    assert!(matches!(renumber(&latest, &[5]).await, Err(Error::IdNotReserved { .. })));
    assert!(matches!(renumber(&latest, &[2]).await, Err(Error::IdSpent { .. })));
}

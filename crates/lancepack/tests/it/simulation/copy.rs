//! A copy crashes and runs again, while its source is written to and cleaned up. Whatever it has published is whole.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lancepack::object_store::ObjectStore;
use lancepack::{ErrorKind, Store, Table};
use lancepack_table::Error as TableError;

use super::store::{Connection, Event};
use super::{Decider, Role, STEPS, Simulation, each_seed, engine, index, model};

const MOST_ATTEMPTS: u64 = 200;

/// A directory in the store of a second world, which fails as the first does.
fn backup_in(other: &Simulation, objects: Arc<dyn ObjectStore>) -> Store {
    Store::new(objects.clone(), "memory://other", other.store(objects).options()).child("backup").unwrap()
}

impl Simulation {
    /// Returns whether the copy ran to its end. Only a fault explains a failure.
    async fn copy_to(&self, other: &Self) -> bool {
        let (reading, writing) = (Connection::new(&self.world), Connection::new(&other.world));
        let backup = backup_in(other, Arc::new(writing.clone()));
        let outcome = async { engine()?.copy(&self.open(&reading).await?, &backup, &Default::default()).await }.await;
        match &outcome {
            Ok(report) => assert_eq!(report.problems, Vec::<String>::new()),
            Err(error) => {
                let had_fault = reading.had_fault.load(Relaxed) || writing.had_fault.load(Relaxed);
                assert!(had_fault && error.kind() == ErrorKind::Storage, "a copy failed: {error}");
            }
        }
        self.check_copy(other).await;
        outcome.is_ok()
    }

    /// Checks each version of the copy against the one that was committed, and returns the copy.
    async fn check_copy(&self, other: &Self) -> Option<Table> {
        let copy = match Table::open_store(backup_in(other, Arc::new(other.world.live.fork()))).await {
            Err(TableError::NotATable { .. }) => return None,
            copy => copy.unwrap(),
        };
        let (archive, versions) = (self.store(self.world.archive.clone()), copy.versions().await.unwrap());
        let archive = Table::open_store(archive).await.unwrap();
        for &version in &versions {
            let snapshot = copy.at(version).await.unwrap();
            let rows = model::scan(&snapshot).await.expect("a version of the copy is whole");
            let original = model::scan(&archive.at(version).await.unwrap()).await.unwrap();
            assert!(rows.iter().map(|row| row.id).eq(original.iter().map(|row| row.id)), "version {version} differs");
            for segment in snapshot.segments() {
                index::check(&snapshot, segment, &rows).await;
            }
        }
        assert!(copy.pins().await.unwrap().iter().all(|pin| versions.contains(&pin.version)));
        Some(copy)
    }
}

/// Returns how many versions the copy has in the end.
async fn copy_beside_upkeep(seed: u64) -> u64 {
    let fault_rate = [0.0, 0.001, 0.005][seed as usize % 3];
    let source = Simulation::new(seed, fault_rate, false, Decider::of_seed(seed)).await;
    let other = Simulation::new(seed + 1, fault_rate, false, Decider::PlainPut).await;
    for role in [Role::Writer, Role::Indexer, Role::Tagger] {
        source.clone().live(role, STEPS / 2).await;
    }
    let rivals = [Role::Writer, Role::Optimizer, Role::Cleaner].map(|role| source.clone().live(role, STEPS));
    let copies = async {
        for _ in 0..3 {
            source.copy_to(&other).await;
        }
    };
    tokio::join!(copies, futures::future::join_all(rivals));
    let mut attempts = 0..MOST_ATTEMPTS;
    while !source.copy_to(&other).await {
        attempts.next().expect("no copy runs to its end");
    }
    let table = source.open(&Connection::without_faults(&source.world)).await.unwrap();
    let copy = source.check_copy(&other).await.expect("there is a copy");
    let versions = copy.versions().await.unwrap();
    // A cleanup may remove a manifest and put it back, or a slow writer may take its number. Such a version had expired.
    let was_removed =
        |version| source.world.events.lock().unwrap().contains(&Event::Deleted(table.manifest_path(version)));
    for version in table.versions().await.unwrap() {
        assert!(versions.contains(&version) || was_removed(version), "version {version} is missing");
    }
    assert_eq!(copy.pins().await.unwrap(), table.pins().await.unwrap());
    versions.len() as u64
}

#[test]
fn a_copy_is_always_whole_and_the_next_run_finishes_it() {
    let (seeds, versions) = each_seed(copy_beside_upkeep);
    println!("{seeds} seeds passed, with {versions} versions copied");
    assert!(seeds < 20 || versions >= 5 * seeds, "too few versions were copied for the simulation to show anything");
}

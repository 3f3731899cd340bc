//! An erasure crashes, loses replies and runs again, beside a writer and a compactor. Every tag stays whole throughout.

use std::collections::BTreeMap;

use lancepack::{EraseOptions, Table};
use lancepack_table::Conflict;

use super::blame::Circumstances;
use super::model::{self, Intent};
use super::store::{Connection, Event};
use super::{Decider, Role, STEPS, Simulation, each_seed, engine, index};

/// So many runs may crash, before one that meets no fault.
const FAULTY_RUNS: u64 = 6;

impl Simulation {
    /// The ids of each tag in scan order. Its index must agree with them.
    async fn tagged_ids(&self) -> BTreeMap<String, Vec<i64>> {
        let (table, mut tags) = (self.open(&Connection::without_faults(&self.world)).await.unwrap(), BTreeMap::new());
        for pin in table.pins().await.unwrap() {
            let snapshot = table.at(pin.version).await.expect("a tagged version is there");
            let rows = model::scan(&snapshot).await.expect("a tagged version is whole");
            for segment in snapshot.segments() {
                index::check(&snapshot, segment, &rows).await;
            }
            tags.insert(pin.name, rows.iter().map(|row| row.id).collect());
        }
        tags
    }

    /// A rival that has read an erasure's empty commit may find a tag's version in its place, and then gives up.
    async fn rival(&self, role: Role) {
        for _ in 0..self.world.below(3) {
            let connection = Connection::new(&self.world);
            if let Err(error) = self.act(role, &connection).await {
                let circumstances = Circumstances::of(&connection);
                let has_given_up = matches!(error.conflict_reason(), Some(Conflict::TableReplaced));
                assert!(
                    has_given_up || circumstances.explain(&error, false),
                    "{role:?} failed in {circumstances:?}: {error}"
                );
            }
        }
    }

    /// Returns what kept the erasure from being complete.
    async fn erase(&self, connection: Connection, ids: &[i64], is_alone: bool) -> Vec<String> {
        *connection.intent.lock().unwrap() = Intent::Delete(ids.to_vec());
        let (values, mut options) = (Vec::from_iter(ids.iter().map(i64::to_string)), EraseOptions::default());
        options.delete_unverified = is_alone;
        let outcome = async { engine()?.erase(&self.open(&connection).await?, "id", &values, &options).await }.await;
        outcome.map(|report| report.kept_by).unwrap_or_else(|error| {
            let circumstances = Circumstances::of(&connection);
            assert!(circumstances.explain(&error, true), "an erasure failed in {circumstances:?}: {error}");
            vec![error.to_string()]
        })
    }
}

/// Returns how many tags lost rows.
async fn erase_until_complete(seed: u64) -> u64 {
    let fault_rate = [0.0, 0.001, 0.003][seed as usize % 3];
    // A catalogue that manages versions is refused where a tag needs a new one.
    let decider = if matches!(Decider::of_seed(seed), Decider::Lock) { Decider::Lock } else { Decider::PlainPut };
    let simulation = Simulation::new(seed, fault_rate, seed % 2 == 1, decider).await;
    let world = &simulation.world;
    for role in [Role::Writer, Role::Indexer, Role::Writer, Role::Optimizer, Role::Splitter, Role::Writer] {
        simulation.clone().live(role, STEPS / 2).await;
        simulation.clone().live(Role::Tagger, world.chance(0.6).into()).await;
    }
    let before = simulation.tagged_ids().await;
    let ids = Vec::from_iter((0..3).map(|_| world.below(8) as i64));
    let is_kept = |id: &i64| !ids.contains(id);
    let mut after = before.clone();
    after.values_mut().for_each(|rows| rows.retain(is_kept));
    if simulation.next_id.fetch_max(8, std::sync::atomic::Ordering::Relaxed) == 0 {
        return 0;
    }

    let rivals = [Role::Writer, Role::Compactor].map(|role| simulation.rival(role));
    tokio::join!(simulation.erase(Connection::new(world), &ids, false), futures::future::join_all(rivals));
    for run in 0..=FAULTY_RUNS {
        for (name, rows) in simulation.tagged_ids().await {
            assert!(rows == before[&name] || rows == after[&name], "the tag {name} has {rows:?}");
        }
        let connection = if run < FAULTY_RUNS { Connection::new(world) } else { Connection::without_faults(world) };
        let obstacles = simulation.erase(connection, &ids, true).await;
        if obstacles.is_empty() {
            break;
        }
        assert!(run < FAULTY_RUNS, "the last erasure is not complete: {obstacles:?}");
    }
    assert_eq!(simulation.tagged_ids().await, after);
    simulation.check_no_file_has(|id| !is_kept(id)).await;
    // The archive has the empty commits whose places the tags' versions took. Nothing needs the files of those.
    let archive = Table::open_store(simulation.store(world.archive.clone())).await.unwrap();
    let (live, mut events) = (simulation.open(&Connection::without_faults(world)).await.unwrap(), Vec::new());
    for version in live.versions().await.unwrap() {
        let is_replaced =
            live.stored_fingerprint(version).await.unwrap() != archive.stored_fingerprint(version).await.unwrap();
        events.extend(is_replaced.then(|| Event::Deleted(live.manifest_path(version))));
    }
    events.extend(world.events.lock().unwrap().iter().cloned());
    model::check(&archive, &events).await;
    before.values().zip(after.values()).filter(|(old, new)| old != new).count() as u64
}

#[test]
fn every_tag_is_whole_during_an_erasure_and_the_next_run_finishes_it() {
    let (seeds, tags) = each_seed(erase_until_complete);
    println!("{seeds} seeds passed, in which {tags} tags lost rows");
    assert!(seeds < 20 || tags >= seeds, "too few tags lost rows for the simulation to show anything");
}

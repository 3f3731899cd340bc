//! An erasure crashes, loses replies and runs again, beside a writer and a compactor. Every tag stays whole throughout.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancepack::{EraseOptions, Table};

use super::blame::Circumstances;
use super::model::{self, Intent};
use super::store::Connection;
use super::{Decider, Role, STEPS, Simulation, each_seed, engine, index};

const MOST_ATTEMPTS: u64 = 200;

impl Simulation {
    async fn open(&self, connection: &Connection) -> lancepack::Result<Table> {
        Ok(Table::open_with(self.store(Arc::new(connection.clone())), self.committer(connection)).await?)
    }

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

    /// Returns whether the erasure called itself complete.
    async fn erase(&self, ids: &[i64], is_alone: bool) -> bool {
        let connection = Connection::new(&self.world);
        *connection.intent.lock().unwrap() = Intent::Delete(ids.to_vec());
        let (values, mut options) = (Vec::from_iter(ids.iter().map(i64::to_string)), EraseOptions::default());
        options.delete_unverified = is_alone;
        let outcome = async { engine()?.erase(&self.open(&connection).await?, "id", &values, &options).await }.await;
        outcome.map(|report| report.kept_by.is_empty()).unwrap_or_else(|error| {
            let circumstances = Circumstances::of(&connection);
            assert!(circumstances.explain(&error, true), "an erasure failed in {circumstances:?}: {error}");
            false
        })
    }
}

/// Returns how many tags lost rows.
async fn erase_until_complete(seed: u64) -> u64 {
    let fault_rate = [0.0, 0.001, 0.003][seed as usize % 3];
    let simulation = Simulation::new(seed, fault_rate, seed % 2 == 1, Decider::of_seed(seed)).await;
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

    let rivals = [Role::Writer, Role::Compactor].map(|role| simulation.clone().live(role, world.below(3) as usize));
    tokio::join!(simulation.erase(&ids, false), futures::future::join_all(rivals));
    for attempt in 0.. {
        for (name, rows) in simulation.tagged_ids().await {
            assert!(rows == before[&name] || rows == after[&name], "the tag {name} has {rows:?}");
        }
        if simulation.erase(&ids, true).await {
            break;
        }
        assert!(attempt < MOST_ATTEMPTS, "no erasure is complete");
    }
    assert_eq!(simulation.tagged_ids().await, after);
    simulation.check_no_file_has(|id| !is_kept(id)).await;
    let events = world.events.lock().unwrap().clone();
    model::check(&Table::open_store(simulation.store(world.archive.clone())).await.unwrap(), &events).await;
    before.values().zip(after.values()).filter(|(old, new)| old != new).count() as u64
}

#[test]
fn every_tag_is_whole_during_an_erasure_and_the_next_run_finishes_it() {
    let (seeds, tags) = each_seed(erase_until_complete);
    println!("{seeds} seeds passed, in which {tags} tags lost rows");
    assert!(seeds < 20 || tags >= seeds, "too few tags lost rows for the simulation to show anything");
}

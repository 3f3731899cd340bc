//! Writers, compactors, migrations and cleanups race on a faulty store, and every version is checked afterwards.
//!
//! `LANCEPACK_SEEDS=100..200` chooses the seeds.

mod index;
mod model;
mod store;

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use lancepack::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lancepack::table::CreateOptions;
use lancepack::*;
use rand::SeedableRng;

use self::model::Intent;
use self::store::{Connection, Event, World};

const STEPS: usize = 4;
const VERSIONS: [FileVersion; 4] = [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2];

#[derive(Debug, Clone, Copy)]
enum Role {
    Writer,
    Compactor,
    Migrator,
    Indexer,
    Cleaner,
}

struct Simulation {
    world: Arc<World>,
    next_id: AtomicI64,
    rewrites: AtomicU64,
}

fn batch(ids: &[i64]) -> RecordBatch {
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("row {id}"))));
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef), ("text", text)]).unwrap()
}

impl Simulation {
    fn store(&self, objects: Arc<dyn object_store::ObjectStore>) -> Store {
        let mut options = StoreOptions::default();
        options.ambient = self.world.clone();
        Store::new(objects, "memory://simulation", &options)
    }

    /// One process's life.
    async fn act(&self, role: Role) -> Result<()> {
        let (world, connection) = (&self.world, Connection::new(&self.world));
        let table = Table::open_store(self.store(Arc::new(connection.clone()))).await?;
        let intend = |intent: Intent| *connection.intent.lock().unwrap() = intent;
        let (mut resources, mut options) = (EngineOptions::default(), PlanOptions::default());
        (resources.threads, resources.memory_limit_bytes) = (Some(2), Some(1 << 30));
        options.target_rows_per_fragment = Some(4 + world.below(40));
        (options.force_rewrite, options.preserve_order) = (world.chance(0.3), world.chance(0.3));
        options.defer_index_remap = Some(world.chance(0.3));
        intend(if options.preserve_order { Intent::KeepOrder } else { Intent::Nothing });
        let engine = Engine::new(&resources)?;
        let reports = match role {
            Role::Writer => return self.write(&table, intend).await,
            Role::Indexer => return index::build(&table.latest().await?).await,
            Role::Cleaner => {
                let mut retention = CleanupOptions::default();
                retention.retain_versions = Some(1 + world.below(8));
                return engine.cleanup(&table, &retention).await.map(drop);
            }
            Role::Migrator => vec![engine.migrate(&table, VERSIONS[1 + world.below(3) as usize], &options).await?],
            Role::Compactor if world.chance(0.6) => vec![engine.compact(&table, &options).await?],
            Role::Compactor => {
                let (mut results, mut reports) = (Vec::new(), Vec::new());
                for task in engine.plan(&table, &options).await?.tasks {
                    results.insert(world.below(results.len() as u64 + 1) as usize, engine.run(&table, &task).await?);
                }
                // In two batches, and then all of them again.
                let (first, second) = results.split_at(results.len() / 2);
                for batch in [first, second, &results] {
                    reports.push(engine.commit(&table, batch).await?);
                }
                reports
            }
        };
        self.rewrites.fetch_add(reports.iter().map(|report| report.commits.len() as u64).sum(), Relaxed);
        Ok(())
    }

    async fn write(&self, table: &Table, intend: impl Fn(Intent)) -> Result<()> {
        let snapshot = table.latest().await?;
        let (intent, committed) = if snapshot.live_rows() < 12 || self.world.chance(0.5) {
            let count = 1 + self.world.below(8) as i64;
            let first = self.next_id.fetch_add(count, Relaxed);
            let ids = Vec::from_iter(first..first + count);
            intend(Intent::Append(ids.clone()));
            (Intent::Append(ids.clone()), snapshot.append(&[batch(&ids)]).await?)
        } else {
            let mut rows = model::scan(&snapshot).await?;
            let (victim, whole) =
                (rows[self.world.below(rows.len() as u64) as usize].address.fragment(), self.world.chance(0.3));
            rows.retain(|row| if whole { row.address.fragment() == victim } else { self.world.chance(0.15) });
            let intent = Intent::Delete(rows.iter().map(|row| row.id).collect());
            intend(intent.clone());
            (intent, snapshot.delete(&Vec::from_iter(rows.iter().map(|row| row.address))).await?)
        };
        let event = Event::Committed(table.manifest_path(committed.version()), intent);
        assert!(self.world.events.lock().unwrap().contains(&event), "a write was acknowledged, and is not in history");
        Ok(())
    }

    async fn live(self: Arc<Self>, role: Role, steps: usize) {
        for _ in 0..steps {
            for _ in 0..self.world.below(30) {
                self.world.dawdle().await;
            }
            // A cleanup may take a version from under a slow reader, and any request may fail.
            if let Err(error) = self.act(role).await {
                let text = error.to_string();
                let is_expected = matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Storage)
                    || ["is missing", "has no version", "cannot mix"].iter().any(|cause| text.contains(cause));
                assert!(is_expected && !text.contains("worker failed"), "{role:?}: {error}");
            }
        }
    }
}

/// Returns what happened, and how many rewrites were committed.
async fn simulate(seed: u64) -> (Vec<Event>, u64) {
    let (live, archive, events) = Default::default();
    let rng = Mutex::new(SeedableRng::seed_from_u64(seed));
    let world = Arc::new(World { live, archive, events, rng, fault_rate: [0.0, 0.001, 0.005][seed as usize % 3] });
    let simulation = Arc::new(Simulation { world: world.clone(), next_id: 0.into(), rewrites: 0.into() });
    let mut options = CreateOptions::default();
    (options.file_version, options.stable_row_ids) = (VERSIONS[world.below(4) as usize], world.chance(0.4));
    let schema = batch(&[]).schema();
    while world.events.lock().unwrap().iter().all(|event| matches!(event, Event::Deleted(_))) {
        let _ = Table::create(simulation.store(Arc::new(Connection::new(&world))), &schema, &options).await;
    }
    simulation.clone().live(Role::Writer, STEPS).await;
    simulation.clone().live(Role::Indexer, 1).await;
    let cast = [
        (Role::Writer, 2 * STEPS),
        (Role::Writer, STEPS),
        (Role::Compactor, STEPS),
        (Role::Compactor, 2),
        (Role::Migrator, 1),
        (Role::Indexer, 1),
    ];
    let cleaner = (Role::Cleaner, world.below(3) as usize);
    let actors: Vec<_> = cast
        .into_iter()
        .chain([cleaner])
        .map(|(role, steps)| tokio::spawn(simulation.clone().live(role, steps)))
        .collect();
    for actor in actors {
        actor.await.unwrap();
    }
    let events = world.events.lock().unwrap().clone();
    model::check(&Table::open_store(simulation.store(world.archive.clone())).await.unwrap(), &events).await;
    (events, simulation.rewrites.load(Relaxed))
}

fn run(seed: u64) -> (Vec<Event>, u64) {
    let simulate = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(simulate(seed));
    std::panic::catch_unwind(simulate)
        .unwrap_or_else(|_| panic!("seed {seed} failed; replay it with `cargo xtask simulate {seed}..{}`", seed + 1))
}

#[test]
fn every_version_agrees_with_the_model() {
    let seeds = std::env::var("LANCEPACK_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let (next, rewrites) = (AtomicU64::new(first), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end) {
                    rewrites.fetch_add(run(seed).1, Relaxed);
                }
            });
        }
    });
    let (seeds, rewrites) = (end - first, rewrites.into_inner());
    println!("{seeds} seeds passed, with {rewrites} rewrites committed");
    assert!(seeds < 20 || rewrites >= seeds, "too little work landed for the simulation to show anything");
}

#[test]
fn a_seed_replays() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

//! Writers, compactors, indexers and cleanups race on a faulty store, and every version is checked afterwards.
//!
//! `LANCEPACK_SEEDS=100..200` chooses the seeds.

mod blame;
mod catalogs;
mod claims;
mod copy;
mod disasters;
mod erase;
mod index;
mod model;
mod repair;
mod store;
mod upkeep;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use lancepack::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lancepack::*;
use lancepack_table::{Committer, CreateOptions, Snapshot, Version};
use rand::SeedableRng;

use self::blame::Circumstances;
use self::catalogs::Decider;
use self::model::Intent;
use self::store::{Connection, Event, World};

const STEPS: usize = 4;
const VERSIONS: [FileVersion; 4] = [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2];

#[derive(Debug, Clone, Copy)]
enum Role {
    Writer,
    /// Splits a fragment's columns over two files, as adding a column does, so that there is something to fold.
    Splitter,
    Compactor,
    /// Compacts through `plan`, `run` and `commit`, as a script would.
    TaskRunner,
    Migrator,
    Purger,
    /// Builds the index afresh, as pylance would or through our `create_index`.
    Indexer,
    /// Runs our `index` or `optimize`.
    Optimizer,
    Cleaner,
    /// Tags the latest version, which a cleanup then keeps while it removes the next.
    Tagger,
    /// Removes any manifest but the latest and the tagged, as Lance's cleanup does in no particular order.
    Expirer,
}

struct Simulation {
    world: Arc<World>,
    next_id: AtomicI64,
    decider: Decider,
    achieved: Achieved,
    has_stopped_writers: std::sync::atomic::AtomicBool,
}

/// How much upkeep has landed.
#[derive(Default)]
struct Achieved {
    commits: AtomicU64,
    folds: AtomicU64,
    complete_purges: AtomicU64,
}

fn batch(ids: &[i64]) -> RecordBatch {
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("row {id}"))));
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef), ("text", text)]).unwrap()
}

fn engine() -> Result<Engine> {
    let mut resources = EngineOptions::default();
    resources.threads = Some(2);
    resources.memory_limit_bytes = Some(1 << 30);
    Engine::new(&resources)
}

impl Simulation {
    fn store(&self, objects: Arc<dyn object_store::ObjectStore>) -> Store {
        let mut options = StoreOptions::default();
        options.environment = self.world.clone();
        if self.world.has_bad_day {
            options.smallest_part_bytes = 600.try_into().unwrap();
        }
        Store::new(objects, "memory://simulation", &options)
    }

    fn committer(&self, connection: &Connection) -> Arc<dyn Committer> {
        self.decider.committer(connection)
    }

    async fn with_a_table(seed: u64, fault_rate: f64) -> Arc<Self> {
        Self::new(seed, fault_rate, seed % 2 == 1, Decider::PlainPut).await
    }

    /// To a clock that `is_ahead`, every transaction file is so old that a cleanup takes its writer for dead.
    async fn new(seed: u64, fault_rate: f64, is_ahead: bool, decider: Decider) -> Arc<Self> {
        let (live, archive, events, record, lock, tagged) = Default::default();
        let rng = Mutex::new(SeedableRng::seed_from_u64(seed));
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + if is_ahead { 7200 } else { 0 };
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let has_bad_day = seed % 5 == 4;
        let world =
            Arc::new(World { live, archive, events, record, lock, tagged, rng, fault_rate, has_bad_day, start });
        let simulation = Arc::new(Self {
            world: world.clone(),
            next_id: 0.into(),
            decider,
            achieved: Achieved::default(),
            has_stopped_writers: false.into(),
        });
        let mut options = CreateOptions::default();
        options.file_version = VERSIONS[world.below(4) as usize];
        options.stable_row_ids = world.chance(0.4);
        let schema = batch(&[]).schema();
        while world.events.lock().unwrap().iter().all(|event| matches!(event, Event::Deleted(_))) {
            let connection = Connection::new(&world);
            options.committer = simulation.committer(&connection);
            let _ = Table::create(simulation.store(Arc::new(connection)), &schema, &options).await;
        }
        simulation
    }

    async fn open(&self, connection: &Connection) -> Result<Table> {
        Ok(Table::open_with(self.store(Arc::new(connection.clone())), self.committer(connection)).await?)
    }

    /// One process's life.
    async fn act(&self, role: Role, connection: &Connection) -> Result<()> {
        self.act_on(role, connection, self.open(connection).await?.latest().await?).await
    }

    async fn clean(&self, table: &Table, retained: u64) -> Result<()> {
        let mut retention = CleanupOptions::default();
        retention.retain_versions = Some(retained);
        engine()?.cleanup(table, &retention).await.map(drop)
    }

    async fn act_on(&self, role: Role, connection: &Connection, known: Snapshot) -> Result<()> {
        let world = &self.world;
        let table = known.table().clone();
        let acknowledge = |version: Version| {
            let is_in_history = connection.committed.lock().unwrap().contains(&table.manifest_path(version));
            assert!(is_in_history, "{role:?} was told of version {version}, which is not in history");
        };
        let intend = |intent: Intent| *connection.intent.lock().unwrap() = intent;
        let mut options = self.plan_options();
        options.scope.take_if(|_| matches!(role, Role::Migrator));
        intend(if options.preserve_order && !matches!(role, Role::Purger) {
            Intent::KeepOrder
        } else {
            Intent::Nothing
        });
        let engine = self.engine_for(&table)?;
        let reports = match role {
            Role::Splitter => return self.split(&known).await.map(|commits| commits.into_iter().for_each(acknowledge)),
            Role::Purger => {
                return self
                    .purge(&engine, &table, connection)
                    .await
                    .map(|commits| commits.into_iter().for_each(acknowledge));
            }
            Role::Writer => {
                let version = self.write(known, intend).await?;
                if !self.was_deleted_anyway(connection, version).await {
                    acknowledge(version);
                }
                return Ok(());
            }
            Role::Indexer if world.chance(0.5) => return index::build(&known).await.map(acknowledge),
            Role::Indexer => {
                return self
                    .create_index(&engine, &table)
                    .await
                    .map(|commits| commits.into_iter().for_each(acknowledge));
            }
            Role::Optimizer => {
                return self
                    .optimize(&engine, &table, options)
                    .await
                    .map(|commits| commits.into_iter().for_each(acknowledge));
            }
            Role::Cleaner => return self.clean(&table, 1 + world.below(8)).await,
            Role::Tagger => {
                let path = format!("_refs/tags/{}.json", known.version());
                let tag = format!("{{\"version\":{}}}", known.version());
                world.tagged.lock().unwrap().push(table.manifest_path(known.version()));
                return Ok(table.store().put(&path, tag).await?);
            }
            Role::Expirer => {
                let tagged = Vec::from_iter(table.pins().await?.iter().map(|pin| pin.version));
                let older = table.versions().await?.into_iter();
                let older = older.filter(|version| *version < known.version() && !tagged.contains(version));
                let paths: Vec<_> =
                    older.filter(|_| world.chance(0.5)).map(|version| table.manifest_path(version)).collect();
                return Ok(table.store().delete(&paths).await?);
            }
            Role::Migrator => vec![engine.migrate(&table, VERSIONS[1 + world.below(3) as usize], &options).await?],
            Role::Compactor => vec![engine.compact(&table, &options).await?],
            Role::TaskRunner => {
                let mut results = Vec::new();
                let mut reports = Vec::new();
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
        reports.iter().flat_map(|report| &report.commits).copied().for_each(acknowledge);
        for report in reports {
            self.achieved.commits.fetch_add(report.commits.len() as u64, Relaxed);
            self.achieved.folds.fetch_add(report.fragments_folded, Relaxed);
        }
        Ok(())
    }

    async fn write(&self, snapshot: Snapshot, intend: impl Fn(Intent)) -> Result<Version> {
        let committed = if snapshot.live_rows() < 12 || self.world.chance(0.5) {
            let count = 1 + self.world.below(8) as i64;
            let first = self.next_id.fetch_add(count, Relaxed);
            let ids = Vec::from_iter(first..first + count);
            intend(Intent::Append(ids.clone()));
            snapshot.append(&[batch(&ids)]).await?
        } else {
            let mut rows = model::scan(&snapshot).await?;
            let victim = rows[self.world.below(rows.len() as u64) as usize].address.fragment();
            let whole = self.world.chance(0.3);
            rows.retain(|row| if whole { row.address.fragment() == victim } else { self.world.chance(0.15) });
            intend(Intent::Delete(rows.iter().map(|row| row.id).collect()));
            snapshot.delete(&Vec::from_iter(rows.iter().map(|row| row.address))).await?
        };
        Ok(committed.version())
    }

    /// A delete that changes nothing looks the same from inside the history and outside it, and is true either way.
    async fn was_deleted_anyway(&self, connection: &Connection, version: Version) -> bool {
        let Intent::Delete(ids) = connection.intent.lock().unwrap().clone() else { return false };
        let archive = Table::open_store(self.store(self.world.archive.clone())).await.unwrap();
        let Ok(next) = archive.at(Version(version.0 + 1)).await else { return false };
        model::scan(&next).await.is_ok_and(|rows| rows.iter().all(|row| !ids.contains(&row.id)))
    }

    async fn live(self: Arc<Self>, role: Role, steps: usize) {
        for _ in 0..steps {
            for _ in 0..self.world.below(30) {
                self.world.dawdle().await;
            }
            let connection = Connection::new(&self.world);
            if let Err(error) = self.act(role, &connection).await {
                let plans_again = matches!(role, Role::Compactor | Role::Migrator | Role::Optimizer | Role::Purger);
                let circumstances = Circumstances::of(&connection);
                assert!(circumstances.explain(&error, plans_again), "{role:?} failed in {circumstances:?}: {error}");
            }
        }
    }
}

/// Returns what happened, and how many commits, folds and complete purges the upkeep achieved.
async fn simulate(seed: u64) -> (Vec<Event>, [u64; 3]) {
    let simulation = race(seed, Decider::of_seed(seed)).await;
    let events = simulation.world.events.lock().unwrap().clone();
    model::check(&Table::open_store(simulation.store(simulation.world.archive.clone())).await.unwrap(), &events).await;
    simulation.lose_a_file().await;
    let Achieved { commits, folds, complete_purges } = &simulation.achieved;
    (events, [commits, folds, complete_purges].map(|count| count.load(Relaxed)))
}

/// Lets all roles work on a new table at once, until each has finished.
async fn race(seed: u64, decider: Decider) -> Arc<Simulation> {
    let simulation = Simulation::new(seed, [0.0, 0.001, 0.005][seed as usize % 3], seed % 2 == 1, decider).await;
    let world = &simulation.world;
    simulation.clone().live(Role::Writer, STEPS).await;
    simulation.clone().live(Role::Indexer, 1).await;
    let cast = [
        (Role::Writer, 2 * STEPS),
        (Role::Writer, STEPS),
        (Role::Compactor, STEPS),
        (Role::TaskRunner, 2),
        (Role::Splitter, STEPS),
        (Role::Purger, world.chance(0.25).into()),
        (Role::Migrator, 1),
        (Role::Optimizer, STEPS),
        (Role::Optimizer, 1),
        (Role::Indexer, 1),
    ];
    let cleaners = [Role::Cleaner, Role::Tagger, Role::Expirer].map(|role| (role, world.below(3) as usize));
    let actors: Vec<_> = cast
        .into_iter()
        .chain(cleaners)
        .map(|(role, steps)| tokio::spawn(simulation.clone().live(role, steps)))
        .collect();
    for actor in actors {
        actor.await.unwrap();
    }
    // Beside other writers a purge is seldom complete. Alone, it may remove what their failures have left.
    simulation.has_stopped_writers.store(true, Relaxed);
    simulation.clone().live(Role::Purger, world.chance(0.5).into()).await;
    simulation
}

fn run<T>(seed: u64, scenario: impl AsyncFn(u64) -> T) -> T {
    let simulate = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(scenario(seed));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(simulate))
        .unwrap_or_else(|_| panic!("seed {seed} failed; replay it with `cargo xtask simulate {seed}..{}`", seed + 1))
}

/// Runs a scenario on every core. Returns the number of seeds, and the sum of what it returned.
fn each_seed(scenario: impl AsyncFn(u64) -> u64 + Copy + Send) -> (u64, u64) {
    let seeds = std::env::var("LANCEPACK_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let first: u64 = first.parse().unwrap();
    let end: u64 = end.parse().unwrap();
    let next = &AtomicU64::new(first);
    let sum = &AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(move || {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end) {
                    sum.fetch_add(run(seed, scenario), Relaxed);
                }
            });
        }
    });
    (end - first, sum.load(Relaxed))
}

#[test]
fn every_version_agrees_with_the_model() {
    let totals = &[const { AtomicU64::new(0) }; 3];
    let (seeds, _) = each_seed(async |seed| {
        totals.iter().zip(simulate(seed).await.1).for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
        0
    });
    let [commits, folds, purges] = totals.each_ref().map(|total| total.load(Relaxed));
    println!("{seeds} seeds passed, with {commits} commits of upkeep, {folds} folds and {purges} complete purges");
    let is_enough = commits >= seeds && folds >= seeds / 10 && purges >= seeds / 20;
    assert!(seeds < 200 || is_enough, "too little work landed for the simulation to show anything");
}

#[test]
fn a_seed_replays() {
    (0..10).for_each(|seed| assert_eq!(run(seed, simulate), run(seed, simulate)));
}

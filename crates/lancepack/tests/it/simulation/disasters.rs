//! What no writer does on purpose: a file is lost, or the table is dropped and created again under a slow process.

use std::sync::Arc;

use futures::TryStreamExt;
use lancepack::object_store::memory::InMemory;
use lancepack::object_store::path::Path;
use lancepack::object_store::{ObjectStore, ObjectStoreExt};
use lancepack::{CleanupOptions, ErrorKind, Table};
use lancepack_table::Version;

use super::model::{self, Row};
use super::store::Connection;
use super::{Role, STEPS, Simulation, each_seed, engine};

pub(super) async fn paths(store: &InMemory) -> Vec<Path> {
    store.list(None).map_ok(|meta| meta.location).try_collect().await.unwrap()
}

impl Simulation {
    /// The table as it is, without faults.
    pub(super) async fn live_table(&self) -> Table {
        let committer = self.committer(&Connection::without_faults(&self.world));
        Table::open_with(self.store(self.world.live.clone()), committer).await.unwrap()
    }

    pub(super) async fn live_ids(&self) -> Vec<i64> {
        let rows = model::scan(&self.live_table().await.latest().await.unwrap()).await.expect("the table is whole");
        let mut ids: Vec<_> = rows.into_iter().map(|Row { id, .. }| id).collect();
        ids.sort_unstable();
        ids
    }

    /// Loses a data file of the latest version that the oldest does without. No cleanup may then remove anything.
    pub(super) async fn lose_a_file(self: &Arc<Self>) {
        let table = self.live_table().await;
        let versions = table.versions().await.unwrap();
        let data_paths = async |version: Version| -> Vec<_> {
            let snapshot = table.at(version).await.unwrap();
            snapshot.fragments().iter().flat_map(|fragment| fragment.files()).map(|file| file.path).collect()
        };
        let oldest = data_paths(versions[0]).await;
        let latest = data_paths(versions[versions.len() - 1]).await;
        let Some(lost) = latest.iter().find(|path| !oldest.contains(path)) else { return };
        self.world.live.delete(&format!("data/{lost}").into()).await.unwrap();
        for tag in paths(&self.world.live).await.iter().filter(|path| path.as_ref().starts_with("_refs")) {
            self.world.live.delete(tag).await.unwrap();
        }
        let mut options = CleanupOptions::default();
        options.retain_versions = Some(1);
        // Every writer has ended, and the transactions of those that crashed must not be what keeps the versions.
        options.delete_unverified = true;
        let outcome = engine().unwrap().cleanup(&table, &options).await;
        assert!(outcome.is_err_and(|error| error.kind() == ErrorKind::Damaged), "a cleanup overlooked the lost {lost}");
        assert_eq!(table.versions().await.unwrap(), versions, "a cleanup removed the last whole version");
    }
}

/// Returns whether the slow process noticed.
async fn recreate_under_a_slow_process(seed: u64) -> u64 {
    let old = Simulation::with_a_table(seed, 0.0).await;
    old.clone().live(Role::Writer, STEPS).await;
    // The new table has about as many versions as the old one, and other rows.
    let new = Simulation::with_a_table(seed + (1 << 32), 0.0).await;
    new.next_id.store(1 << 20, std::sync::atomic::Ordering::Relaxed);
    new.clone().live(Role::Writer, STEPS - 1 + old.world.below(3) as usize).await;
    let expected = new.live_ids().await;

    let role =
        [Role::Writer, Role::Compactor, Role::Migrator, Role::Indexer, Role::Optimizer][old.world.below(5) as usize];
    let connection = Connection::new(&old.world);
    // It has read the old table for sure, so whatever it does must stay out of the new one, or suit it.
    let known = Table::open_store(old.store(Arc::new(connection.clone()))).await.unwrap().latest().await.unwrap();
    let slow = tokio::spawn({
        let old = old.clone();
        async move {
            match role {
                // Our `create_index` reads the table for itself, and may rightly index the new one.
                Role::Indexer => super::index::build(&known).await.map(drop),
                _ => old.act_on(role, &connection, known).await,
            }
        }
    });
    for _ in 0..old.world.below(if old.world.chance(0.5) { 40 } else { 400 }) {
        tokio::task::yield_now().await;
    }
    // A store in memory never makes its caller wait, so no request sees this half done.
    let replace = async {
        for path in paths(&old.world.live).await {
            old.world.live.delete(&path).await.unwrap();
        }
        for path in paths(&new.world.live).await {
            let bytes = new.world.live.get(&path).await.unwrap().bytes().await.unwrap();
            old.world.live.put(&path, bytes.into()).await.unwrap();
        }
    };
    tokio::task::unconstrained(replace).await;
    let outcome = slow.await.unwrap();
    assert_eq!(old.live_ids().await, expected, "{role:?} changed the new table, with the outcome {outcome:?}");
    let latest = old.live_table().await.latest().await.unwrap();
    assert!(latest.segments().is_empty(), "an index of the old table got into the new one");
    outcome.is_err().into()
}

#[test]
fn a_table_that_is_created_again_keeps_its_own_rows() {
    let (seeds, noticed) = each_seed(recreate_under_a_slow_process);
    println!("{seeds} seeds passed, and in {noticed} the slow process failed");
    assert!(seeds < 20 || noticed >= seeds / 5, "too few processes were caught midway to show anything");
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_keeps_its_files_when_a_slow_writer_takes_its_freed_number() {
    let simulation = Simulation::with_a_table(1, 0.0).await;
    let connection = Connection::new(&simulation.world);
    let open = async |objects| Table::open_store(simulation.store(objects)).await.unwrap();
    let (ours, theirs) = (open(Arc::new(connection.clone())).await, open(simulation.world.live.clone()).await);
    let delay = Arc::new(tokio::sync::Mutex::new(()));
    let held = delay.lock().await;
    *connection.lost_reply.lock().unwrap() = Some(delay.clone());
    let append = async { ours.latest().await?.append(&[super::batch(&[1])]).await };
    let meanwhile = async {
        while theirs.latest_version().await.unwrap() == Version(1) {
            tokio::task::yield_now().await;
        }
        theirs.latest().await.unwrap().append(&[super::batch(&[2])]).await.unwrap();
        // The first version stays, as it would for a tag.
        theirs.store().put(&theirs.manifest_path(Version(2)), "the slow writer's manifest").await.unwrap();
        drop(held);
    };
    let (outcome, ()) = tokio::join!(append, meanwhile);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::CommitUnknown);
    assert_eq!(model::scan(&theirs.latest().await.unwrap()).await.unwrap().len(), 2);
}

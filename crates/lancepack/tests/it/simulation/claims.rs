//! A cleanup races with a process that works as Lance does, and so checks nothing after its own write.
//!
//! Whatever that process is told has succeeded must be whole afterwards.

use std::sync::Arc;

use lancepack::object_store::memory::InMemory;
use lancepack::object_store::path::Path;
use lancepack::object_store::{ObjectStore, ObjectStoreExt, PutMode};
use lancepack_table::{Table, Version};
use tokio::task::unconstrained;

use super::disasters::paths;
use super::{Role, STEPS, Simulation, batch, each_seed, model};

/// No other writer gives a row this id.
const LATE_ID: i64 = -1;

#[derive(Debug, Clone, Copy)]
enum Claim {
    Append,
    Restore(Version),
    Tag(Version),
}

impl Simulation {
    async fn stall(&self, longest: u64) {
        for _ in 0..self.world.below(longest) {
            tokio::task::yield_now().await;
        }
    }

    async fn has_manifest(&self, version: Version) -> bool {
        self.world.live.head(&self.live_table().await.manifest_path(version).into()).await.is_ok()
    }

    /// Makes a commit in a copy of the table, and writes all of its files to the table itself but the manifest.
    async fn begin(&self, claim: Claim) -> Option<(Path, Arc<InMemory>)> {
        let copy = Arc::new(self.world.live.fork());
        let table = Table::open_store(self.store(copy.clone())).await.unwrap();
        let before = paths(&copy).await;
        let committed = match claim {
            Claim::Restore(version) => table.at(version).await.ok()?.restore().await,
            _ => table.latest().await.unwrap().append(&[batch(&[LATE_ID])]).await,
        };
        let manifest = Path::from(table.manifest_path(committed.unwrap().version()));
        for path in paths(&copy).await.iter().filter(|path| !before.contains(path) && **path != manifest) {
            let bytes = copy.get(path).await.unwrap().bytes().await.unwrap();
            self.world.live.put(path, bytes.into()).await.unwrap();
        }
        Some((manifest, copy))
    }

    /// Returns whether the process was told that it succeeded.
    async fn claim(&self, claim: Claim) -> bool {
        // A store in memory never makes its caller wait, so nothing happens during a step that is unconstrained.
        if let Claim::Tag(version) = claim {
            let tag = async {
                let content = format!("{{\"version\":{version}}}");
                self.has_manifest(version).await
                    && self.world.live.put(&"_refs/tags/late.json".into(), content.into()).await.is_ok()
            };
            return unconstrained(tag).await;
        }
        let Some((manifest, copy)) = unconstrained(self.begin(claim)).await else { return false };
        self.stall(if self.world.chance(0.5) { 20 } else { 3000 }).await;
        if let Claim::Restore(version) = claim
            && !self.has_manifest(version).await
        {
            return false;
        }
        self.stall(3000).await;
        let bytes = copy.get(&manifest).await.unwrap().bytes().await.unwrap();
        self.world.live.put_opts(&manifest, bytes.into(), PutMode::Create.into()).await.is_ok()
    }
}

/// Returns whether the claim succeeded.
async fn claim_during_a_cleanup(seed: u64) -> u64 {
    let simulation = Simulation::new(seed, 0.0, false, super::Decider::PlainPut).await;
    let world = &simulation.world;
    for role in [Role::Writer, Role::Compactor, Role::Writer, Role::Compactor] {
        simulation.clone().live(role, STEPS / 2).await;
    }
    let table = simulation.live_table().await;
    let old = Version(1 + world.below(table.latest_version().await.unwrap().0));
    let old_rows = model::scan(&table.at(old).await.unwrap()).await.unwrap().len();
    let claim = [Claim::Append, Claim::Restore(old), Claim::Tag(old)][seed as usize % 3];
    let upkeep = async {
        // These commits take the slow writer's number, so that the cleanup can free it.
        if matches!(claim, Claim::Append) {
            simulation.clone().live(Role::Compactor, world.below(3) as usize).await;
        }
        let connection = Arc::new(super::Connection::new(world));
        simulation.clean(&Table::open_store(simulation.store(connection)).await.unwrap(), 1).await.unwrap();
    };
    let late = async {
        simulation.stall(400).await;
        simulation.claim(claim).await
    };
    let ((), succeeded) = tokio::join!(upkeep, late);
    let ids = simulation.live_ids().await;
    match claim {
        Claim::Append => assert_eq!(ids.contains(&LATE_ID), succeeded, "the table and the slow writer disagree"),
        Claim::Restore(_) => assert!(!succeeded || ids.len() == old_rows, "the restore is not the latest version"),
        Claim::Tag(_) if succeeded => {
            let rows = model::scan(&table.at(old).await.expect("the tagged version is there")).await;
            assert_eq!(rows.expect("the tagged version is whole").len(), old_rows);
        }
        Claim::Tag(_) => {}
    }
    succeeded.into()
}

#[test]
fn an_append_a_restore_or_a_tag_during_a_cleanup_is_whole_or_fails() {
    let (seeds, succeeded) = each_seed(claim_during_a_cleanup);
    println!("{seeds} seeds passed, and in {succeeded} the late process succeeded");
    assert!(seeds < 20 || (seeds / 5..seeds).contains(&succeeded), "the race went the same way too often");
}

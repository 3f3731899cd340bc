//! One file is lost or cut off, and a repair follows that may crash. It ends in the same rows, or changes nothing.

use std::sync::Arc;

use lancepack::object_store::path::Path;
use lancepack::object_store::{ObjectStore, ObjectStoreExt};
use lancepack::{Error, RepairOptions, Table, VerifyOptions};

use super::blame::Circumstances;
use super::disasters::paths;
use super::store::Connection;
use super::{Simulation, each_seed, engine, index, model, race};

impl Simulation {
    /// Damages a file, mostly one that the latest version needs.
    async fn damage_a_file(&self) -> Path {
        let (world, table) = (&self.world, self.live_table().await);
        let latest = table.latest().await.unwrap();
        let newest = Path::from(table.manifest_path(latest.version()));
        let mut candidates = paths(&world.live).await;
        let needed = model::referenced_files(&latest);
        match world.below(5) {
            0 => candidates.retain(|path| !path.as_ref().starts_with("_refs")),
            1 => candidates = vec![newest.clone()],
            _ => candidates.retain(|path| *path == newest || needed.iter().any(|name| name == path.as_ref())),
        }
        let path = candidates.swap_remove(world.below(candidates.len() as u64) as usize);
        // A table in memory has no hint file, so without its newest manifest it would be a whole table that is older.
        if path != newest && world.chance(0.5) {
            world.live.delete(&path).await.unwrap();
        } else {
            let bytes = world.live.get(&path).await.unwrap().bytes().await.unwrap();
            let kept = if world.chance(0.3) { 0 } else { world.below(bytes.len().max(1) as u64) };
            world.live.put(&path, bytes.slice(..kept as usize).into()).await.unwrap();
        }
        path
    }

    async fn repair_through(&self, objects: Arc<dyn ObjectStore>) -> lancepack::Result<lancepack::RepairReport> {
        engine()?.repair(&Table::open_store(self.store(objects)).await?, &RepairOptions::default()).await
    }
}

/// Returns whether there was damage, and it was mended.
async fn damage_and_repair(seed: u64) -> u64 {
    let simulation = race(seed, super::Decider::PlainPut).await;
    let world = &simulation.world;
    // A slow tagger may have named a version that was gone, which no repair can mend.
    let table = simulation.live_table().await;
    let versions = table.versions().await.unwrap();
    for pin in table.pins().await.unwrap().iter().filter(|pin| !versions.contains(&pin.version)) {
        world.live.delete(&format!("_refs/tags/{}.json", pin.name).into()).await.unwrap();
    }
    let expected = simulation.live_ids().await;
    let path = simulation.damage_a_file().await;
    let before = paths(&world.live).await;
    let connection = Connection::new(world);
    let first = simulation.repair_through(Arc::new(connection.clone())).await;
    let second = match simulation.repair_through(world.live.clone()).await {
        Err(Error::DataLoss { .. } | Error::NoWholeVersion { .. }) => {
            assert_eq!(paths(&world.live).await, before, "a repair of {path} was refused, and changed the table");
            assert!(first.is_err(), "a repair of {path} succeeded, and the next was refused");
            return 0;
        }
        report => report.unwrap_or_else(|error| panic!("{path}: {error}")),
    };
    // A version cannot be changed, so a tag that needs the file stays damaged.
    let is_of_tag = |problem: &String| problem.starts_with("the tag") && problem.contains(path.as_ref());
    match &first {
        Ok(_) => {
            assert!(second.problems.iter().all(is_of_tag), "a second repair of {path} found {:?}", second.problems)
        }
        Err(error) => {
            assert!(Circumstances::of(&connection).explain(error, true), "a repair of {path} failed: {error}")
        }
    }
    assert_eq!(simulation.live_ids().await, expected, "a repair of {path} changed the rows");
    let table = simulation.live_table().await;
    let verified = engine().unwrap().verify(&table, &VerifyOptions::default()).await.unwrap();
    assert!(second.remaining.iter().all(is_of_tag), "a repair of {path} left {:?}", second.remaining);
    assert_eq!(verified.problems, second.remaining, "after a repair of {path}");
    let latest = table.latest().await.unwrap();
    let rows = model::scan(&latest).await.unwrap();
    for segment in latest.segments() {
        index::check(&latest, segment, &rows).await;
    }
    (!first.unwrap_or(second).actions.is_empty()).into()
}

#[test]
fn a_repair_ends_in_the_same_rows_or_changes_nothing() {
    let (seeds, mended) = each_seed(damage_and_repair);
    println!("{seeds} seeds passed, and in {mended} a repair mended the table");
    assert!(seeds < 20 || mended >= seeds / 5, "too few tables were mended to show anything");
}

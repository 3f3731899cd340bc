//! Task and result files of every released format version still run and commit.
//!
//! `released/N` has a table, a task and the result of another task, as format version N wrote them. Never edit it.

use std::path::Path;

use lancepack::arrow::array::AsArray;
use lancepack::arrow::datatypes::Int64Type;
use lancepack::*;
use lancepack_plan::Stamps;
use lancepack_table::Keys;

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(|entry| entry.unwrap()) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[tokio::test]
async fn format_version_1() {
    assert_eq!(run_and_commit(1).await, Vec::from_iter((0..40).filter(|id| id % 5 != 0)));
}

#[tokio::test]
async fn format_version_2() {
    let sorted = (0..20).rev().chain((20..40).rev());
    assert_eq!(run_and_commit(2).await, Vec::from_iter(sorted.filter(|id| id % 5 != 0)));
}

#[test]
fn the_stamps_in_file_names_keep_their_meaning() {
    let lines = include_str!("../released/file_names.txt").lines().filter(|line| !line.starts_with('#'));
    for (name, expected) in lines.map(|line| line.split_once(' ').unwrap()) {
        let stamps = Stamps::of(name);
        let place = stamps.place.as_ref().map(|place| format!("{} {} {}", place.order, place.run, place.rank));
        assert_eq!(format!("{} {}", stamps.is_purged, place.unwrap_or("-".into())), expected, "{name}");
        assert_eq!(Stamps::of(&stamps.applied_to("0110.lance")), stamps);
    }
}

/// Returns the ids that the table then has, in scan order.
async fn run_and_commit(version: u32) -> Vec<i64> {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/released/{version}"));
    let scratch = tempfile::tempdir().unwrap();
    copy(&released.join("table"), scratch.path());
    let read = |name: &str| std::fs::read(released.join(name)).unwrap();
    let engine = Engine::new(&EngineOptions::default()).unwrap();
    let table = engine.open(scratch.path().to_str().unwrap()).await.unwrap();
    let task = Task::from_json(&read("task.json"), "task.json").unwrap();
    let results =
        [TaskResult::from_json(&read("result.json"), "result.json").unwrap(), engine.run(&table, &task).await.unwrap()];
    let report = engine.commit(&table, &results).await.unwrap();
    assert_eq!(
        (report.before.fragments, report.after.fragments, report.after.rows, report.after.deleted_rows),
        (4, 2, 32, 0)
    );

    let whole = read("result.json");
    for position in 0..whole.len() - 1 {
        assert!(TaskResult::from_json(&whole[..position], "result.json").is_err());
    }
    let newer = String::from_utf8(whole).unwrap().replace("\"format_version\":", "\"format_version\":9");
    assert_eq!(TaskResult::from_json(newer.as_bytes(), "result.json").unwrap_err().kind(), ErrorKind::Unsupported);

    let rows = table.latest().await.unwrap().take(&Keys::Offsets((0..32).collect()), None).await.unwrap();
    rows.column(0).as_primitive::<Int64Type>().values().to_vec()
}

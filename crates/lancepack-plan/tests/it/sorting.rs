//! What the planner chooses in a table that is kept in an order.

use lancepack_rows::DeletionVector;
use lancepack_table::{DataFile, Group, IndexFiles, Rewrite};

use super::*;

fn sorting(edit: impl FnOnce(&mut PlanOptions)) -> PlanOptions {
    options(|options| {
        options.sort_by = Some("id".into());
        edit(options);
    })
}

fn groups(tasks: &[Task]) -> Vec<Vec<u32>> {
    tasks.iter().map(|task| task.fragments.iter().map(|id| id.0).collect()).collect()
}

/// Commits a plan as if its tasks had run. The planner opens no file, so only their names need to exist.
async fn carry_out(snapshot: &Snapshot, tasks: &[Task]) -> Snapshot {
    let template: DataFile = snapshot.fragments()[0].files().next().unwrap();
    let mut groups = Vec::new();
    for task in tasks {
        let mut rows_before = 0;
        let output = |&rows: &u32| {
            let mut file = template.clone();
            file.path = task.stamps_after(rows_before).applied_to(&snapshot.new_data_path());
            rows_before += u64::from(rows);
            (rows, vec![file])
        };
        let old = task.fragments.iter().map(|&id| (id, DeletionVector::default())).collect();
        groups.push(Group::new(snapshot, old, &Vec::from_iter(task.output_rows.iter().map(output))).unwrap());
    }
    let mut ids = snapshot.reserve(|_| tasks.iter().map(|task| task.output_rows.len() as u32).sum()).await.unwrap();
    groups.iter_mut().for_each(|group| group.assign_ids(&mut ids));
    Rewrite::new(snapshot, groups).commit().await.unwrap()
}

#[tokio::test]
async fn a_trickle_keeps_few_runs_and_sorts_each_row_a_few_times() {
    let mut snapshot = table(&[2000]).await;
    let mut sorted_rows = 0;
    for _ in 0..100 {
        snapshot = append(snapshot, &[5]).await;
        let tasks = plan(&snapshot, &Survey::default(), &sorting(|_| {})).unwrap().tasks;
        sorted_rows += tasks.iter().map(Task::sorted_rows).sum::<u64>();
        snapshot = carry_out(&snapshot, &tasks).await;
        assert!(plan(&snapshot, &Survey::default(), &sorting(|_| {})).unwrap().tasks.is_empty());
        let clustering = Clustering::of(&snapshot).unwrap().unwrap();
        assert!(clustering.unsorted_rows == 0 && clustering.depth <= 6, "{clustering:?}");
    }
    assert!(sorted_rows <= 2000 + 7 * 500, "{sorted_rows}");
}

#[tokio::test]
async fn a_sort_stays_within_an_index_segment_and_within_every_limit() {
    let snapshot = table(&[100, 100]).await;
    let files = IndexFiles::new(snapshot.table().randomness().uuid(), Vec::new());
    let snapshot = snapshot.add_index("by_id", 0, "/lance.table.BTreeIndexDetails", &files).await.unwrap();
    let snapshot = append(snapshot, &[10, 10, 10]).await;
    let planned = |survey: &Survey, options| groups(&plan(&snapshot, survey, &options).unwrap().tasks);
    let mut survey = Survey::default();
    assert_eq!(planned(&survey, sorting(|_| {})), [vec![2, 3, 4], vec![0, 1]]);
    assert_eq!(planned(&survey, sorting(|options| options.max_source_rows = Some(130))), [vec![2, 3, 4], vec![0]]);
    assert_eq!(planned(&survey, sorting(|options| options.excluded_fragment_ids = vec![FragmentId(3)]))[0], [2, 4]);
    survey.max_sort_rows = Some(20);
    assert_eq!(planned(&survey, sorting(|_| {})), [vec![4], vec![2, 3], vec![0], vec![1]]);
}

#[tokio::test]
async fn another_order_or_a_forced_rewrite_sorts_everything_again() {
    let snapshot = table(&[100, 100]).await;
    let snapshot = carry_out(&snapshot, &plan(&snapshot, &Survey::default(), &sorting(|_| {})).unwrap().tasks).await;
    for options in
        [sorting(|options| options.sort_by = Some("id DESC".into())), sorting(|options| options.force_rewrite = true)]
    {
        assert_eq!(groups(&plan(&snapshot, &Survey::default(), &options).unwrap().tasks), [[2, 3]]);
    }
}

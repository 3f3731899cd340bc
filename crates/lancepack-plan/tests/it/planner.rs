//! What the planner chooses.

use lancepack_plan::table::IndexFiles;

use super::*;

/// The ids of the fragments that each task reads.
fn groups(snapshot: &Snapshot, survey: &Survey, edit: impl FnOnce(&mut PlanOptions)) -> Vec<Vec<u32>> {
    let tasks = plan(snapshot, survey, &options(edit)).unwrap().tasks;
    tasks.iter().map(|task| task.fragments.iter().map(|id| id.0).collect()).collect()
}

/// Four small fragments, of which an index covers the first two. The planner opens no file, so the index has none.
async fn half_indexed() -> Snapshot {
    let snapshot = table(&[10, 10]).await;
    let files = IndexFiles::new(snapshot.table().randomness().uuid(), Vec::new());
    append(snapshot.add_index("by_id", 0, "/lance.table.BTreeIndexDetails", &files).await.unwrap(), &[10, 10]).await
}

fn migrating(options: &mut PlanOptions) {
    options.data_storage_version = Some(FileVersion::V2_2);
}

#[tokio::test]
async fn small_neighbours_merge_and_full_or_excluded_fragments_keep_them_apart() {
    let snapshot = table(&[10, 10, 100, 10, 10, 10, 10]).await;
    let survey = Survey::default();
    assert_eq!(groups(&snapshot, &survey, |_| {}), [vec![0, 1], vec![3, 4, 5, 6]]);
    let without_four = groups(&snapshot, &survey, |options| options.excluded_fragment_ids = vec![FragmentId(4)]);
    assert_eq!(without_four, [[0, 1], [5, 6]]);
}

#[tokio::test]
async fn a_full_fragment_is_rewritten_only_above_the_threshold_of_deleted_rows() {
    let first_rows = |id, count| (0..count).map(move |offset| RowAddress::new(FragmentId(id), offset));
    let rows: Vec<_> = first_rows(0, 10).chain(first_rows(1, 11)).collect();
    let snapshot = table(&[100, 100]).await.delete(&rows).await.unwrap();
    let survey = Survey::default();
    let [task] = &plan(&snapshot, &survey, &options(|_| {})).unwrap().tasks[..] else { panic!("one task is needed") };
    assert_eq!(task.fragments, [FragmentId(1)]);
    assert_eq!(task.output_rows, [89]);
    assert_eq!(task.reasons, [Reason::Deletions]);
    assert!(groups(&snapshot, &survey, |options| options.materialize_deletions = Some(false)).is_empty());
}

#[tokio::test]
async fn dropped_columns_and_dictionary_cuts_come_from_the_survey() {
    let snapshot = table(&[100, 10, 10, 10, 10]).await;
    let mut survey = Survey::default();
    survey.dictionary_cuts.insert(FragmentId(3));
    assert_eq!(groups(&snapshot, &survey, |_| {}), [[1, 2], [3, 4]]);

    let size = survey.measured.entry(FragmentId(0)).or_default();
    size.size_bytes = 1000;
    size.unused_bytes = 500;
    let first = plan(&snapshot, &survey, &options(|_| {})).unwrap().tasks.remove(0);
    assert!(first.fragments.contains(&FragmentId(0)) && first.reasons.contains(&Reason::DroppedColumns));
}

#[tokio::test]
async fn no_task_mixes_indexed_and_unindexed_fragments() {
    assert_eq!(groups(&half_indexed().await, &Survey::default(), |_| {}), [[0, 1], [2, 3]]);
}

#[tokio::test]
async fn an_index_that_cannot_be_remapped_holds_its_fragments_back_unless_its_coverage_may_go() {
    let snapshot = half_indexed().await;
    let mut survey = Survey::default();
    survey.unremappable.insert(snapshot.segments()[0].uuid());
    assert_eq!(groups(&snapshot, &survey, |_| {}), [[2, 3]]);
    let held_back = plan(&snapshot, &survey, &options(|_| {})).unwrap().held_back;
    assert_eq!((held_back[0].index.as_str(), held_back[0].fragments), ("by_id", 2));
    assert_eq!(groups(&snapshot, &survey, |options| options.drop_index_coverage = true), [[0, 1, 2, 3]]);
    assert!(matches!(plan(&snapshot, &survey, &options(migrating)), Err(Error::IndexInTheWay { .. })));
}

#[tokio::test]
async fn limits_on_the_sources_shorten_a_compaction_and_refuse_a_migration() {
    let snapshot = table(&[10; 5]).await;
    let survey = Survey::default();
    assert_eq!(groups(&snapshot, &survey, |options| options.max_source_fragments = Some(3)), [[0, 1, 2]]);
    assert_eq!(groups(&snapshot, &survey, |options| options.max_source_rows = Some(29)), [[0, 1]]);
    assert!(groups(&snapshot, &survey, |options| options.max_source_rows = Some(19)).is_empty());

    let mut limited = options(migrating);
    limited.max_source_fragments = Some(3);
    assert!(matches!(plan(&snapshot, &survey, &limited), Err(Error::LeftBehind { fragment: FragmentId(3), .. })));
}

#[tokio::test]
async fn a_migration_takes_every_fragment_and_has_a_task_even_in_an_empty_table() {
    let survey = Survey::default();
    let snapshot = table(&[100, 100]).await;
    assert_eq!(groups(&snapshot, &survey, migrating).concat(), [0, 1]);
    assert!(groups(&snapshot, &survey, |options| options.data_storage_version = Some(FileVersion::V2_1)).is_empty());
    assert_eq!(groups(&table(&[]).await, &survey, migrating), [[0; 0]]);
    let backwards = options(|options| options.data_storage_version = Some(FileVersion::Legacy));
    assert!(matches!(plan(&snapshot, &survey, &backwards), Err(Error::ToLegacy { .. })));
}

#[tokio::test]
async fn the_order_changes_only_if_a_fragment_that_stays_follows_a_rewritten_one() {
    for (sizes, preserve_order, changes) in
        [([100, 10, 10], false, false), ([10, 10, 100], false, true), ([10, 10, 100], true, false)]
    {
        let options = options(|options| options.preserve_order = preserve_order);
        assert_eq!(plan(&*table(&sizes).await, &Survey::default(), &options).unwrap().changes_order, changes);
    }
}

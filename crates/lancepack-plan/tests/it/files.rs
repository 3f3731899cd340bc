//! Tasks and results as files.

use lancepack_rows::DeletionVector;

use super::*;

#[tokio::test]
async fn a_result_is_read_back_whole_and_an_edited_row_map_is_refused() {
    let snapshot = table(&[10, 10]).await;
    let task = plan(&snapshot, &Survey::default(), &options(|_| {})).unwrap().tasks.remove(0);
    assert!(task.reads(&snapshot) && !task.reads(&*table(&[10, 10]).await));

    let dropped = [DeletionVector::default(), DeletionVector::from_iter([3])];
    let result = TaskResult::new(task, &dropped, Vec::new(), Default::default(), None);
    let json = result.to_json();
    let read = TaskResult::from_json(json.as_bytes(), "file").unwrap();
    assert_eq!(read, result);
    assert_eq!(read.dropped_rows().unwrap()[1], (FragmentId(1), dropped[1].clone()));

    let swapped = json.replace("\"fragments\":[0,1]", "\"fragments\":[1,0]");
    assert!(matches!(TaskResult::from_json(swapped.as_bytes(), "file"), Err(Error::BadFile { .. })));
    assert!(matches!(Task::from_json(json.as_bytes(), "file"), Err(Error::BadFile { .. })));
}

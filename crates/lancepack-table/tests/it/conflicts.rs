//! What a rewrite lands after, and what it does not.

use super::*;

const STABLE: FileVersion = FileVersion::STABLE;

async fn ids(snapshot: &Snapshot) -> Vec<i64> {
    let mut ids: Vec<_> = rows(snapshot).await.into_iter().map(|(id, _)| id).collect();
    ids.sort_unstable();
    ids
}

fn conflict<T>(outcome: Result<T>) -> Conflict {
    let error = outcome.err().expect("it must fail");
    let Error::Conflict { source, .. } = error else { panic!("{error} is no conflict") };
    source
}

#[tokio::test]
async fn deletions_since_the_read_move_to_the_new_fragment() {
    let read = delete(&table(&[10, 10, 10], STABLE, true).await, |id| id % 4 == 0).await;
    let rewrite = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
    let changed =
        delete(&read, |id| id % 7 == 1 || (10..20).contains(&id)).await.append(&[batch(30..33)]).await.unwrap();
    let after = rewrite.commit().await.unwrap();
    assert_eq!((after.fragments().len(), ids(&after).await), (2, ids(&changed).await));
    let by_id = after.take(&Keys::RowIds(vec![RowId(27), RowId(2)]), None).await.unwrap();
    assert_eq!(by_id.column(0).as_primitive::<Int64Type>().values(), &[27, 2]);
}

#[tokio::test]
async fn a_restore_or_another_rewrite_is_a_conflict() {
    for restores in [true, false] {
        let read = table(&[5, 5], STABLE, false).await;
        let ours = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
        let theirs = match restores {
            true => read.restore().await,
            false => transaction(&read, merged(&read, &read.fragments()[1..], STABLE).await).await.commit().await,
        };
        let expected =
            if restores { Conflict::Restored } else { Conflict::FragmentCompacted { fragment: FragmentId(1) } };
        assert_eq!(conflict(ours.commit().await), expected);
        assert_eq!(read.table().latest_version().await.unwrap(), theirs.unwrap().version());
    }
}

#[tokio::test]
async fn a_delete_of_rows_that_a_rewrite_has_moved_is_a_conflict() {
    let read = table(&[5, 5], STABLE, false).await;
    transaction(&read, merged(&read, read.fragments(), STABLE).await).await.commit().await.unwrap();
    assert_eq!(
        conflict(read.delete(&[RowAddress::new(FragmentId(0), 0)]).await),
        Conflict::FragmentGone { fragment: FragmentId(0) }
    );
}

#[tokio::test]
async fn a_rewrite_cannot_land_after_a_version_that_nobody_can_read_any_more() {
    let read = table(&[5, 5], STABLE, false).await;
    let mut group = merged(&read, read.fragments(), STABLE).await;
    let between = read.append(&[batch(10..11)]).await.unwrap();
    between.append(&[batch(11..12)]).await.unwrap();
    read.table().store().delete(&[read.table().manifest_path(between.version())]).await.unwrap();
    assert_eq!(conflict(group.rebase(&read.table().latest().await.unwrap()).await), Conflict::HistoryCleanedUp);
}

#[tokio::test]
async fn a_rewrite_must_say_what_becomes_of_each_index_over_its_fragments() {
    let read = table(&[5, 5], STABLE, false).await;
    let mut rewrite = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
    let files = IndexFiles::new(read.table().randomness().uuid(), Vec::new());
    read.add_index("by_id", 0, "/lance.table.BTreeIndexDetails", &files).await.unwrap();
    assert!(matches!(conflict(rewrite.try_commit().await), Conflict::IndexRebuilt { .. }));

    rewrite.change_index(files.uuid, IndexChange::DropCoverage);
    let after = rewrite.try_commit().await.unwrap();
    assert_eq!(after.live_rows_under(&after.segments()[0]), 0);
}

#[tokio::test]
async fn a_rewrite_removes_its_files_unless_it_has_been_committed() {
    for (commits, loses) in [(true, false), (true, true), (false, false)] {
        let read = table(&[5, 5], STABLE, false).await;
        let mut rewrite = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
        rewrite.store().put("_indices/ours", "x").await.unwrap();
        if loses {
            read.restore().await.unwrap();
        }
        let landed = commits && rewrite.try_commit().await.is_ok();
        assert_eq!(landed, commits && !loses);
        assert!(read.table().store().exists("_indices/ours").await.unwrap());
        rewrite.abandon().await;
        assert_eq!(read.table().store().exists("_indices/ours").await.unwrap(), landed);
    }
}

#[tokio::test]
async fn a_migration_rewrites_just_the_fragments_of_another_version() {
    let read = table(&[5, 5], FileVersion::V2_1, false).await;
    let mixed = transaction(&read, merged(&read, &read.fragments()[1..], STABLE).await).await.commit().await.unwrap();
    let needed = |migration: Migration| Vec::from_iter(mixed.fragments().iter().map(|f| migration.must_rewrite(f)));
    assert_eq!(needed(Migration::of(&mixed, STABLE).await.unwrap()), [true, false]);
    assert_eq!(needed(Migration::new(STABLE, true)), [true, true]);
    let staying = Migration::new(FileVersion::V2_1, false);
    assert!(staying.changes(&mixed) && !staying.changes(&read));
}

#[tokio::test]
async fn ids_that_another_rewrite_has_overtaken_cannot_keep_order() {
    let read = table(&[5, 5], STABLE, false).await;
    let mut ours = transaction(&read, merged(&read, &read.fragments()[1..], STABLE).await).await;
    ours.require_same_order();
    let mut theirs = [0, 1].map(|id| Group::renumber(&read, FragmentId(id)).unwrap());
    let mut ids = read.reserve(|_| 2).await.unwrap();
    theirs.iter_mut().for_each(|group| group.assign_ids(&mut ids));
    Rewrite::new(&read, theirs.into()).commit().await.unwrap();
    assert_eq!(conflict(ours.commit().await), Conflict::OrderChanged);
}

#[tokio::test]
async fn a_fragment_that_was_emptied_meanwhile_does_not_come_back_under_its_new_id() {
    let read = table(&[5, 5], STABLE, false).await;
    let ours = transaction(&read, Group::renumber(&read, FragmentId(1)).unwrap()).await;
    delete(&read, |id| id >= 5).await;
    assert_eq!(ours.commit().await.unwrap().fragments(), &read.fragments()[..1]);
}

#[tokio::test]
async fn no_commit_mixes_legacy_and_v2_files() {
    let read = table(&[5, 5], FileVersion::Legacy, false).await;
    let half = merged(&read, &read.fragments()[..1], STABLE).await;
    assert!(matches!(transaction(&read, half.clone()).await.commit().await, Err(Error::MixedFormats)));
    let mut partial = transaction(&read, half).await;
    partial.migrate(STABLE);
    assert!(matches!(partial.commit().await, Err(Error::PartialMigration { fragments: 1, .. })));

    let mut whole = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
    whole.migrate(STABLE);
    assert_eq!(ids(&whole.commit().await.unwrap()).await, Vec::from_iter(0..10));
    assert!(matches!(read.append(&[batch(10..11)]).await, Err(Error::MixedFormats)));
}

#[tokio::test]
async fn unknown_fields_of_a_manifest_are_carried() {
    let snapshot = table(&[3], STABLE, false).await;
    let store = snapshot.table().store();
    let unknown = b"\xaa\x1f\x06future";
    let old = store.read(&snapshot.table().manifest_path(snapshot.version())).await.unwrap();
    let (body, footer) = old.split_at(old.len() - 16);
    let start = u64::from_le_bytes(footer[..8].try_into().unwrap()) as usize;
    let length = ((body.len() - start - 4 + unknown.len()) as u32).to_le_bytes();
    let edited = [&body[..start], &length, &body[start + 4..], unknown, footer].concat();
    store.put(&snapshot.table().manifest_path(snapshot.version()), edited).await.unwrap();

    let after = snapshot.table().latest().await.unwrap().append(&[batch(3..4)]).await.unwrap();
    let new = store.read(&after.table().manifest_path(after.version())).await.unwrap();
    assert!(new.windows(unknown.len()).any(|bytes| bytes == unknown));
}

#[tokio::test]
async fn no_damaged_manifest_makes_a_reader_panic() {
    let snapshot = delete(&table(&[40, 3], STABLE, true).await, |id| id % 3 == 0).await;
    let table = snapshot.table();
    let path = snapshot.table().manifest_path(snapshot.version());
    let whole = table.store().read(&path).await.unwrap();
    let mut refused = 0;
    for (position, byte) in (0..whole.len()).flat_map(|position| [(position, 0), (position, 0x7f), (position, 0xff)]) {
        let mut bytes = whole.to_vec();
        bytes[position] = byte;
        table.store().put(&path, bytes).await.unwrap();
        let read = async { table.latest().await?.take(&Keys::RowIds(vec![RowId(1), RowId(41)]), None).await };
        refused += usize::from(read.await.is_err());
    }
    assert!(refused > whole.len() / 2);
}

#[tokio::test]
async fn nothing_that_was_read_from_a_dropped_table_lands_in_its_successor() {
    for successor_fragments in 1..=3 {
        let old = table(&[5, 5], STABLE, false).await;
        let group = merged(&old, old.fragments(), STABLE).await;
        let store = old.table().store();
        store.delete(&Vec::from_iter(store.list("").await.unwrap().into_iter().map(|entry| entry.path))).await.unwrap();
        let mut new = Table::create(store.clone(), &batch(0..0).schema(), &Default::default()).await.unwrap();
        for _ in 0..successor_fragments {
            new = new.append(&[batch(100..105)]).await.unwrap();
        }
        let first_row = [RowAddress::new(FragmentId(0), 0)];
        assert_eq!(conflict(old.append(&[batch(10..11)]).await), Conflict::TableReplaced);
        assert_eq!(conflict(old.delete(&first_row).await), Conflict::TableReplaced);
        assert_eq!(conflict(old.reserve(|_| 1).await), Conflict::TableReplaced);
        assert_eq!(conflict(group.clone().rebase(&new).await), Conflict::TableReplaced);
        assert_eq!(old.refreshed().await.unwrap().fingerprint(), new.fingerprint());
    }
}

#[tokio::test]
async fn an_append_lands_after_its_own_version_was_cleaned_up() {
    let read = table(&[5], STABLE, false).await;
    read.append(&[batch(5..6)]).await.unwrap();
    read.table().store().delete(&[read.table().manifest_path(read.version())]).await.unwrap();
    assert_eq!(ids(&read.append(&[batch(6..7)]).await.unwrap()).await, Vec::from_iter(0..7));
}

#[tokio::test]
async fn a_commit_cannot_defer_one_segment_and_replace_another() {
    let read = table(&[5, 5], STABLE, false).await;
    let mut rewrite = transaction(&read, merged(&read, read.fragments(), STABLE).await).await;
    let uuid = || read.table().store().options().environment.uuid();
    rewrite.change_index(uuid(), IndexChange::Defer);
    rewrite.change_index(uuid(), IndexChange::Replace(IndexFiles::new(uuid(), Vec::new())));
    assert!(matches!(rewrite.commit().await, Err(Error::PartlyDeferred)));
}

#[tokio::test]
async fn uneven_batches_become_even_ones_in_a_legacy_file() {
    let empty = table(&[], FileVersion::Legacy, false).await;
    let after = empty.append(&[batch(0..3), batch(3..2000), batch(2000..2001), batch(2001..3000)]).await.unwrap();
    let reader = fragment::FragmentReader::open(after.files_of(&after.fragments()[0]).unwrap()).await.unwrap();
    reader.check_layout().unwrap();
    assert_eq!(ids(&after).await, Vec::from_iter(0..3000));
}

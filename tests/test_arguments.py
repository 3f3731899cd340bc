"""Every argument of the functions that lancepack takes the place of is accepted, with its meaning."""

import inspect
from datetime import timedelta

import lance
import lancedb
import lancepack
import pytest
from lance import CleanupPolicy, KeepOne
from lance.optimize import CompactionOptions

from support import documents, fragmented, fragments, unchanged, unindexed_rows, write

NUMBERS = ["target_rows_per_fragment", "max_rows_per_group", "max_bytes_per_file", "min_bytes_per_file", "batch_size"]
NUMBERS += ["max_source_fragments", "max_source_rows", "max_source_bytes", "max_data_files_per_fragment"]
NUMBERS += ["binary_copy_read_batch_bytes", "data_cache_bytes", "io_buffer_size", "max_overlays_per_fragment"]
NUMBERS += ["num_indices_to_merge", "max_rows_per_task", "max_rows_per_segment", "max_rows_to_consolidate"]
NUMBERS += ["retain_versions", "delete_rate_limit", "delete_concurrency"]
FLAGS = ["materialize_deletions", "defer_index_remap", "retrain", "delete_unverified", "error_if_tagged_old_versions"]
VALUES = {
    **dict.fromkeys(NUMBERS, 1 << 20),
    **dict.fromkeys(FLAGS, True),
    **dict.fromkeys(["older_than", "cleanup_older_than"], timedelta(days=1)),
    "materialize_deletions_threshold": 0.5,
    "num_threads": 1,
    "compaction_mode": "try_binary_copy",
    "index_remap_mode": "compact",
    "source_budget_mode": "soft",
    "excluded_fragment_ids": [1],
    "data_storage_version": "2.2",
    "scope": "all",
    "index_names": ["lot_idx"],
    "versions": [1],
    "keep_one": KeepOne(timedelta(days=1)),
    "policy": CleanupPolicy(),
    "compaction_options": {"target_rows_per_fragment": 100},
}


def arguments_of(function):
    return list(inspect.signature(function).parameters)[1:]


def test_the_signatures_of_pylance_and_lancedb(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    optimizer = type(lance.dataset(path).optimize)
    for ours, names in [
        (
            lancepack.compact,
            [*arguments_of(optimizer.compact_files), *CompactionOptions.__annotations__],
        ),
        (lancepack.index, arguments_of(optimizer.optimize_indices)),
        (lancepack.cleanup, arguments_of(lance.LanceDataset.cleanup_old_versions)),
        (lancepack.optimize, arguments_of(lancedb.table.Table.optimize) + arguments_of(lancedb.AsyncTable.optimize)),
    ]:
        with unchanged(path):
            ours(path, **dict.fromkeys(names))
            for name in names:
                ours(path, **{name: VALUES[name]})
    for name in lancedb.table.CompactionOptions.__annotations__:
        lancepack.optimize(path, compaction_options={name: VALUES[name]})
    assert arguments_of(lancepack.cleanup)[:2] == arguments_of(lance.LanceDataset.cleanup_old_versions)[:2]


def test_fragments_of_min_bytes_per_file_do_not_merge(path):
    write(documents(), path)
    for start in (2000, 2010):
        lance.dataset(path).insert(documents(10, start))
    assert lancepack.compact(path, min_bytes_per_file="10kB").fragments_removed == 2 and fragments(path) == 6
    with pytest.raises(lancepack.UsageError, match="at most max_bytes_per_file"):
        lancepack.compact(path, min_bytes_per_file=2000, max_bytes_per_file=1000)


def test_a_soft_budget_admits_the_first_task_and_no_other(path):
    fragmented(path)
    options = {"max_source_rows": 100, "excluded_fragment_ids": [2]}
    hard = lancepack.compact(path, **options)
    assert not hard.commits and "leaves 4 more fragments" in repr(hard)
    soft = lancepack.compact(path, source_budget_mode="soft", **options)
    assert (soft.fragments_removed, soft.postponed_fragments) == (2, 2)


def test_a_choice_may_be_in_any_case_as_in_pylance(path):
    fragmented(path)
    choices = {"scope": "REWRITE_FRAGMENTS", "source_budget_mode": "Soft", "storage": "Default"}
    assert lancepack.compact(path, max_source_rows=100, **choices).commits
    with pytest.raises(lancepack.UsageError, match="`hard` or `soft`"):
        lancepack.compact(path, source_budget_mode="firm")


def segment_rows(path, name):
    rows = {fragment.fragment_id: fragment.count_rows() for fragment in lance.dataset(path).get_fragments()}
    (index,) = (index for index in lance.dataset(path).describe_indices() if index.name == name)
    return sorted(sum(rows[id] for id in segment.fragment_ids) for segment in index.segments)


def with_deltas(path):
    ds = write(documents(), path, 1)
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    ds.create_scalar_index("lot", "BTREE")
    for start, rows in ((2000, 300), (3000, 200), (4000, 100)):
        lance.dataset(path).insert(documents(rows, start))
        lancepack.index(path, num_indices_to_merge=0)
    lance.dataset(path).insert(documents(50, 5000))


def test_num_indices_to_merge_counts_the_newest_segments(path):
    with_deltas(path)
    lancepack.index(path, index_names=["lot_idx"], num_indices_to_merge=2)
    assert segment_rows(path, "lot_idx") == [300, 350, 2000] and segment_rows(path, "vector_idx") == [
        100,
        200,
        300,
        2000,
    ]
    lancepack.index(path, num_indices_to_merge=9)
    assert segment_rows(path, "lot_idx") == segment_rows(path, "vector_idx") == [2650]


def test_an_empty_list_of_names_chooses_no_index_as_in_pylance(path):
    with_deltas(path)
    lance.dataset(path).optimize.optimize_indices(index_names=[])
    assert not lancepack.index(path, index_names=[], retrain=True).commits and unindexed_rows(path) == 2 * 50


def test_consolidation_merges_only_the_newest_vector_segments_that_fit(path):
    with_deltas(path)
    assert not lancepack.index(path, max_rows_to_consolidate=299).commits
    lancepack.index(path, max_rows_to_consolidate=599)
    assert segment_rows(path, "vector_idx") == [300, 300, 2000] and unindexed_rows(path) == 2 * 50
    with pytest.raises(lancepack.UsageError, match="retrain"):
        lancepack.index(path, max_rows_to_consolidate=599, retrain=True)

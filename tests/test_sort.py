"""Sorting and clustering, judged by pyarrow's sort and by pylance."""

import datetime
import json
import os
import resource
import signal
from decimal import Decimal
from pathlib import Path

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from histories.order import check_order
from test_indices import INDICES, large
from test_memory import check_holds
from test_safety import LANDS_AFTER, assert_index_agrees
from workloads import prose, vectors

from support import (
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    documents,
    files,
    fragmented,
    fragments,
    order,
    results_of,
    unchanged,
    unindexed_rows,
    vintage,
    write,
)

STABLE = pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_ids"])


def data_paths(path):
    return {file.path for fragment in lance.dataset(path).get_fragments() for file in fragment.data_files()}


def clustering(path):
    return as_json("inspect", path)["clustering"]


def append(path, rows, start):
    lance.write_dataset(documents(rows, start), path, mode="append")


KEYS = {
    "floats": pa.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1.5, None]),
    "short floats": pa.array([0.0, -0.0, np.nan, -2.0, None], pa.float32()),
    "unsigned": pa.array([0, 2**63, 2**64 - 1, None], pa.uint64()),
    "booleans": pa.array([True, False, None]),
    "text": pa.array(["", "a", "a\0", "ab", "é", "Z", "x" * 40, "x" * 40 + "y", None]),
    "bytes": pa.array([b"\xff\0", b"\0\xff", None], pa.binary(2)),
    "decimals": pa.array([Decimal("-1.5"), Decimal("10.25"), Decimal("9"), None]),
    "times": pa.array([datetime.datetime(1969, 1, 1), datetime.datetime(2030, 1, 1), None], pa.timestamp("ms", "UTC")),
}


@pytest.mark.parametrize("direction", ["ascending", "descending"])
@pytest.mark.parametrize("kind", KEYS)
def test_the_order_is_that_of_a_stable_sort_with_nulls_last(kind, direction, path):
    values = KEYS[kind].take(np.random.default_rng(0).integers(0, len(KEYS[kind]), 500))
    table = pa.table({"id": range(500), "key": values})
    write(table, path)
    command("compact", path, "--sort-by", f"key {direction}", "--verify")
    assert order(path) == table.sort_by([("key", direction)])["id"].to_pylist()


def test_a_dictionary_sorts_by_its_values_and_keeps_its_categories(path):
    sizes = pa.DictionaryArray.from_arrays(pa.array([0, 2, None, 0, 2] * 4, pa.int8()), ["small", "unused", "large"])
    write(pa.table({"id": range(20), "size": sizes}), path, 4)
    command("compact", path, "--sort-by", "size", "--verify")
    found = lance.dataset(path).to_table()["size"]
    assert found.to_pylist() == ["large"] * 8 + ["small"] * 8 + [None] * 4
    assert found.chunk(0).dictionary.drop_null().to_pylist() == ["small", "unused", "large"]


def test_fragments_whose_dictionaries_cannot_share_a_file_become_separate_runs(path):
    for first in range(0, 400, 50):
        labels = pa.array([f"label {first + n}" for n in range(50)]).dictionary_encode()
        table = pa.table({"id": range(first, first + 50), "label": labels.cast(pa.dictionary(pa.int8(), pa.string()))})
        lance.write_dataset(table, path, mode="append")
    command("compact", path, "--sort-by", "id DESC", "--verify")
    assert (clustering(path)["runs"], fragments(path)) == (4, 4)
    assert as_json("compact", path, "--sort-by", "id DESC")["commits"] == []


def test_a_field_of_a_null_struct_is_null(path):
    meta = pa.StructArray.from_arrays([pa.array([3, 0, 1, None])], ["n"], mask=pa.array([False, True, False, False]))
    write(pa.table({"id": range(4), "my meta": meta}), path, 2)
    command("compact", path, "--sort-by", " `my meta`.N ,")
    assert order(path) == [2, 0, 1, 3]


@pytest.mark.parametrize("version", ["2.0", "2.2"])
def test_wide_values_are_spliced_from_their_old_files(version, path):
    rng = np.random.default_rng(0)
    images = pa.array([None if n % 9 == 0 else rng.bytes(1500 + n) for n in range(3000)], pa.large_binary())
    table = documents(3000, dim=512).append_column("image", images)
    write(table, path, data_storage_version=version).delete("id % 6 = 1")
    with unchanged(path):
        report = as_json("compact", path, "--sort-by", "text", "--verify", "--target-rows-per-fragment", 1000)
    spliced = 2500 * 2048 + (version != "2.0") * 2000 * 3000
    assert spliced <= report["paths"]["splice"] and report["sorted_rows"] == 2500
    check_order(lance.dataset(path))


@STABLE
def test_blobs_of_every_size_follow_their_rows(stable, path):
    blobs = [None, b"", *(bytes([n]) * size for n, size in enumerate([10, 70_000, 5 << 20, 3, 80_000, 7]))]
    schema = pa.schema([("id", pa.int64()), lance.blob_field("blob")])
    write(pa.table([pa.array(range(8)), lance.blob_array(blobs)], schema=schema), path, 3, enable_stable_row_ids=stable)
    with unchanged(path):
        command("compact", path, "--sort-by", "id DESC", "--verify")
        command("cleanup", path, "--older-than", "0s")
    assert order(path) == list(range(7, -1, -1))


@pytest.mark.parametrize("kind", INDICES)
def test_a_large_index_gives_the_same_answers(kind, path):
    create, ask = INDICES[kind]
    create(ds := write(large(), path))
    ds.delete("id % 6 = 1")
    expected = ask(ds)
    command("compact", path, "--cluster-by", "real, text", "--target-rows-per-fragment", 30_000)
    assert (unindexed_rows(path), ask(lance.dataset(path))) == (0, expected)


def test_a_zone_map_is_rebuilt_so_that_a_filter_reads_little(path):
    def bytes_read():
        stats = []
        lance.dataset(path).scanner(columns=["text"], filter="lot = 3", scan_stats_callback=stats.append).to_table()
        return stats[0].bytes_read

    write(documents(200_000), path).create_scalar_index("lot", "ZONEMAP")
    before = bytes_read()
    command("compact", path, "--sort-by", "lot")
    assert bytes_read() < before / 5


def test_a_remap_is_not_deferred_over_a_sort_and_the_report_says_so(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    assert "cannot defer the remap of sorted rows" in command(
        "compact", path, "--sort-by", "text", "--defer-index-remap"
    )
    assert [index.name for index in lance.dataset(path).describe_indices()] == ["lot_idx"]
    assert_index_agrees(path)


@STABLE
@pytest.mark.parametrize("change", LANDS_AFTER)
def test_a_sort_lands_after(change, stable, path):
    fragmented(path, enable_stable_row_ids=stable).create_scalar_index("lot", "BTREE")
    results = results_of(path, "--sort-by", "lot DESC, id", "--target-rows-per-fragment", 700)
    LANDS_AFTER[change](lance.dataset(path))
    with unchanged(path):
        command("commit", path, *results)
    assert_index_agrees(path)
    check_order(lance.dataset(path))


def test_only_files_that_carry_an_order_have_format_version_2(path):
    fragmented(path)
    (plain,) = results_of(path)
    Path(plain).parent.rename(path.parent / "plain")
    (result,) = map(Path, results_of(path, "--sort-by", "text"))
    versions = [json.loads(file.read_text())["format_version"] for file in sorted(path.parent.glob("*/*.json*"))]
    assert versions == [2, 2, 1, 1]

    whole = json.loads(result.read_text())
    for permutation in (None, whole["permutation"][16:] + whole["permutation"][:16]):
        result.write_text(json.dumps(whole | {"permutation": permutation}))
        assert "checksum" in command("commit", path, result, code=FAILURE)


def test_appends_are_sorted_in_tiers_and_leave_the_large_run_alone(path):
    write(documents(20_000), path).update_config({"lancepack.sort_by": "lot, text"})
    command("optimize", path, "--target-rows-per-fragment", 5000)
    first = data_paths(path)
    written = 0
    for turn in range(20):
        append(path, 100, 20_000 + 100 * turn)
        assert clustering(path)["unsorted_rows"] == 100
        written += as_json("optimize", path, "--target-rows-per-fragment", 5000)["compaction"]["sorted_rows"]
        assert first <= data_paths(path) and clustering(path)["depth"] <= 4
    assert written < 5 * 2000 and as_json("compact", path, "--target-rows-per-fragment", 5000)["commits"] == []
    append(path, 9000, 30_000)
    command("compact", path)
    expected = {"method": "sort_by", "keys": "lot, text", "configured": True, "unsorted_rows": 0, "runs": 1, "depth": 1}
    assert clustering(path) == expected | {"sorted_rows": 31_000}
    check_order(lance.dataset(path))


def test_deleted_rows_go_without_a_sort_and_the_run_stays_in_order(path):
    options = ("--sort-by", "id DESC", "--target-rows-per-fragment", 500)
    write(documents(), path)
    command("compact", path, *options)
    lance.dataset(path).delete("id >= 1000 AND id < 1400")
    report = as_json("compact", path, *options)
    assert (report["fragments_removed"], report["sorted_rows"]) == (1, 0)
    # The next in the run now has the lower id, so the two can merge only through a permutation.
    lance.dataset(path).delete("id >= 500 AND id < 900")
    with unchanged(path):
        assert as_json("compact", path, *options)["sorted_rows"] == 200
    assert (fragments(path), clustering(path)["depth"]) == (3, 1)
    check_order(lance.dataset(path))


def test_the_order_survives_a_rename_and_not_a_rewrite_of_its_key(path):
    write(documents(), path)
    command("compact", path, "--sort-by", "lot", "--target-rows-per-fragment", 1000)
    lance.dataset(path).alter_columns({"path": "lot", "name": "batch"})
    lance.dataset(path).add_columns({"twice": "2 * id"})
    assert "Sorted by batch" in command("inspect", path) and clustering(path)["unsorted_rows"] == 0
    changed = pa.table({"id": order(path)[:1], "batch": pa.array([99], pa.int32())})
    lance.dataset(path).merge_insert("id").when_matched_update_all().execute(changed)
    assert clustering(path)["unsorted_rows"] > 0
    command("compact", path, "--sort-by", "batch")
    assert clustering(path)["unsorted_rows"] == 0
    check_order(lance.dataset(path))


def test_a_table_above_the_limit_of_one_sort_becomes_several_runs(path):
    size = write(documents(), path, 6).get_fragments()[0].data_files()[0].file_size_bytes
    options = ("--cluster-by", "id,lot", "--max-sort-bytes", int(2.5 * size))
    assert as_json("compact", path, *options)["tasks"] == clustering(path)["runs"] == 3
    assert as_json("compact", path, *options)["commits"] == []


def test_a_migration_sorts_and_a_legacy_table_stays_legacy(path):
    write(documents().drop_columns("lot"), path, data_storage_version="legacy")
    with unchanged(path):
        assert as_json("compact", path, "--sort-by", "id DESC")["after"]["file_version"] == "legacy"
        assert order(path) == list(range(1999, -1, -1))
        command("migrate", path, "--data-storage-version", "2.2", "--sort-by", "id", "--verify")
    assert order(path) == list(range(2000))


@pytest.mark.parametrize(
    "options, words",
    [
        (["--sort-by", "id, nope"], '"nope"'),
        (["--cluster-by", "id,vector"], '"vector"'),
        (["--sort-by", "doc"], "json"),
        (["--sort-by", ""], "no column"),
        (["--sort-by", "id", "--cluster-by", "lot"], "cannot be used with"),
        (["--sort-by", "id", "--preserve-order"], "cannot be used with"),
    ],
)
@pytest.mark.parametrize("operation", ["compact", "optimize"])
def test_a_bad_order_is_named_before_anything_is_written(operation, options, words, path):
    write(documents(), path).create_scalar_index("lot", "BTREE")
    append(path, 10, 2000)
    lance.dataset(path).add_columns(pa.field("doc", pa.json_()))
    before = files(path)
    assert words in command(operation, path, *options, code=USAGE)
    assert files(path) == before


def test_options_come_before_the_config_and_a_bad_config_is_reported(path):
    write(documents(), path).update_config({"lancepack.cluster_by": "id, gone"})
    assert '"gone"' in command("compact", path, code=USAGE) and '"gone"' in as_json("inspect", path)["refusal"]
    assert as_json("compact", path, "--preserve-order")["sorted_rows"] == 0
    assert as_json("compact", path, "--sort-by", "lot")["sorted_rows"] == 2000


def test_a_balanced_table_must_be_migrated_first(path):
    vintage("balanced-0.20.0", path)
    assert "migrate" in command("compact", path, "--sort-by", "id", code=UNSUPPORTED)


def too_large_for_memory(path):
    rng = np.random.default_rng(0)
    table = pa.table({"id": rng.permutation(400_000), "text": prose(rng, 400_000, 40), "v": vectors(rng, 400_000, 32)})
    write(table, path)


def test_what_does_not_fit_is_spilled_where_the_user_says(path, tmp_path, monkeypatch):
    too_large_for_memory(path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert "--spill-dir" in command("compact", path, "--sort-by", "id", code=FAILURE)
    with unchanged(path):
        check_holds(100, "compact", path, "--sort-by", "id", "--verify", "--spill-dir", tmp_path / "new/spill")
    assert order(path) == list(range(400_000)) and os.listdir(tmp_path / "new/spill") == []


def test_a_full_spill_disk_is_named_and_leaves_nothing(path, tmp_path):
    def limit_file_sizes():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    too_large_for_memory(path)
    before = files(tmp_path)
    args = ("compact", path, "--sort-by", "id", "--spill-dir", tmp_path / "spill")
    assert f"cannot spill to {tmp_path / 'spill'}" in command(*args, code=FAILURE, preexec_fn=limit_file_sizes)
    assert files(tmp_path) == before


def test_python_takes_keys_as_text_or_as_pyarrow_does(path, tmp_path):
    write(documents(), path)
    report = lancepack.compact(path, sort_by=["lot", ("id", "descending")], spill_dir=tmp_path, max_sort_bytes="1GB")
    assert order(path) == documents().sort_by([("lot", "ascending"), ("id", "descending")])["id"].to_pylist()
    assert report.sorted_rows == 2000 and lancepack.inspect(path).clustering.keys == "lot, id DESC"
    lancepack.commit(path, [lancepack.run(task) for task in lancepack.plan(path, cluster_by="id, text").tasks])
    assert lancepack.inspect(path).clustering.method == "cluster_by"
    with pytest.raises(lancepack.UsageError, match="sort_by and cluster_by"):
        lancepack.optimize(path, sort_by="id", cluster_by="id, lot")


def test_clustering_follows_a_key_whose_values_share_a_long_start(path):
    numbers = np.random.default_rng(0).permutation(4096)
    write(pa.table({"id": range(4096), "n": numbers, "url": [f"{'a/' * 1000}{n:05}" for n in numbers]}), path)
    command("compact", path, "--cluster-by", "url,id", "--target-rows-per-fragment", 64)
    assert np.median([np.ptp(each.to_table()["n"]) for each in lance.dataset(path).get_fragments()]) < 1024


def test_a_dry_run_has_the_fragments_of_the_real_run_under_a_low_limit(path):
    write(pa.table({"id": np.random.default_rng(0).permutation(1_500_000).astype(np.int32)}), path)
    options = ["--sort-by", "id", "--memory-limit", "64MiB", "--target-rows-per-fragment", 2_000_000]
    planned = [
        rows for task in as_json("compact", path, *options, "--dry-run")["tasks"] for rows in task["output_rows"]
    ]
    command("compact", path, *options)
    assert [each.count_rows() for each in lance.dataset(path).get_fragments()] == planned

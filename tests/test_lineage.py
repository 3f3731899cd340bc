"""Stable row ids and the versions of rows may be in data files, where the table allows it."""

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from features import SPILLED_LINEAGE, flags
from test_features import spilled_lineage
from test_repair import cut, data_file, refused, repaired, survives_the_next_writes

from support import command, content, manifest, order, results_of, unchanged, write

ROWS = 100_000


def shuffled(path, **config):
    ds = write(pa.table({"id": np.random.default_rng(0).permutation(ROWS)}), path, enable_stable_row_ids=True)
    ds.update_config(config)


def test_a_sort_spills_what_is_too_long_for_the_manifest(path):
    shuffled(path, **{"lance.row_lineage.spill": "TRUE"})
    assert lancepack.plan(path, sort_by="id").manifest_bytes is None
    with unchanged(path):
        command("compact", path, "--sort-by", "id", "--verify")
    assert order(path) == list(range(ROWS)) and manifest(path).stat().st_size < 5000
    row_ids = content(path)["_rowid"][:3].to_pylist()
    assert lancepack.take(path, row_ids=row_ids)["id"].to_pylist() == [0, 1, 2]
    survives_the_next_writes(path)


def test_without_the_setting_the_plan_says_what_the_manifest_will_weigh(path):
    shuffled(path, team="search")
    assert "lance.row_lineage.spill" in command("compact", path, "--sort-by", "id", "--dry-run")
    expected = lancepack.plan(path, sort_by="id").manifest_bytes
    command("compact", path, "--sort-by", "id")
    lance.dataset(path).update_config({"team": "ads"})
    assert manifest(path).stat().st_size == pytest.approx(expected, rel=0.2) and SPILLED_LINEAGE not in flags(path)


def test_lineage_returns_to_the_manifest_once_the_setting_is_off(path):
    spilled_lineage(path)
    lance.dataset(path).update_config({"lance.row_lineage.spill": "false"})
    with unchanged(path):
        command("compact", path)
    assert SPILLED_LINEAGE not in flags(path)


def test_a_fold_keeps_lineage_that_shared_a_file_with_columns(path):
    spilled_lineage(path)
    for number in range(3):
        lance.dataset(path).add_columns({f"c{number}": f"id + {number}"})
    with unchanged(path):
        command("compact", path, "--scope", "repack_columns", "--max-data-files-per-fragment", 1, "--verify")
        command("cleanup", path, "--older-than", "0s")
    version = lance.dataset(path).version
    command("compact", path, "--scope", "repack_columns", "--max-data-files-per-fragment", 1)
    assert lance.dataset(path).version == version
    survives_the_next_writes(path)


def test_a_spilling_rewrite_lands_over_updates_and_deletes(path):
    spilled_lineage(path)
    results = results_of(path, "--sort-by", "lot")
    lance.dataset(path).update({"lot": "3"}, where="id % 13 = 0")
    lance.dataset(path).delete("id % 5 = 2")
    with unchanged(path):
        command("commit", path, *results)
    command("verify", path, "--deep")


def test_a_lost_file_of_lineage_costs_no_row(path):
    spilled_lineage(path)
    columns = lance.dataset(path).schema.names
    expected = content(path).select(columns)
    cut(data_file(path, -1, -1))
    refused(path), repaired(path, "--accept-data-loss")
    after = content(path)
    assert after.select(columns) == expected and len(after["_rowid"].unique()) == len(after)
    survives_the_next_writes(path)

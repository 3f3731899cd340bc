"""Every command works on a table that has one of Lance's newer features, and `inspect` on one that is refused."""

import uuid

import lance
import lancepack
import pyarrow as pa
import pytest
from features import (
    METADATA,
    NAMED_DELETIONS,
    OBJECT_METADATA,
    SEEDS,
    SPILLED_LINEAGE,
    ZONE_SEEDS,
    append_with_metadata,
    commit,
    delete_by_named_files,
    flags,
    spill,
)
from lance.indices import IndexConfig
from lance.mem_wal import CompactedSsTable
from test_create_index import assert_filters_agree
from test_repair import COMMITS, cut, repaired, survives_the_next_writes
from upstream import set_flag

from support import (
    UNSUPPORTED,
    add_places,
    add_unknown_index,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    fragments,
    make_older,
    manifest,
    unchanged,
    unindexed_rows,
    untouched,
    write,
)


def spilled_lineage(path):
    (ds := write(documents(), path, enable_stable_row_ids=True)).update_config(spill())
    ds.optimize.compact_files(target_rows_per_fragment=800)
    ds.update({"text": "'edited'"}, where="id % 11 = 0")
    ds.delete("id % 6 = 1")


def zone_seeds(path):
    (ds := write(documents(1000), path)).update_config(SEEDS)
    ds.create_scalar_index("id", IndexConfig("zonemap", {"rows_per_zone": 64, "use_seeds": True}))
    ds.insert(documents(1000, 1000), max_rows_per_file=300)
    ds.delete("id % 6 = 1")


def fragment_metadata(path):
    append_with_metadata(write(documents(1000), path), documents(1000, 1000)).delete("id % 6 = 1")


def named_deletions(path):
    delete_by_named_files(write(documents(), path), "id % 6 = 1")


FEATURES = {
    SPILLED_LINEAGE: spilled_lineage,
    ZONE_SEEDS: zone_seeds,
    OBJECT_METADATA: fragment_metadata,
    NAMED_DELETIONS: named_deletions,
}
EACH_FEATURE = pytest.mark.parametrize("flag", FEATURES, ids=[build.__name__ for build in FEATURES.values()])
COMMANDS = [
    "inspect",
    "compact --verify",
    "compact --sort-by lot --verify",
    "compact --preserve-order",
    "migrate --data-storage-version 2.1",
    "optimize --older-than 0s",
    "create-index lot BITMAP",
    "cleanup --older-than 0s",
    "purge",
    "take --row-ids 2",
]


@EACH_FEATURE
@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_keeps_the_rows_and_their_lineage(line, flag, path):
    FEATURES[flag](path)
    lance.dataset(path).create_scalar_index("lot", "BTREE")
    make_older(path)
    assert flag in flags(path)
    name, *options = line.split()
    with unchanged(path):
        command(name, path, *options)
    command("verify", path, "--deep")
    assert flag in flags(path) or flag == OBJECT_METADATA
    lance.dataset(path).insert(documents(100, 2000))
    lance.dataset(path).optimize.optimize_indices()
    assert_filters_agree(path, "lot = 3", *["id > 1500"] * (flag == ZONE_SEEDS))
    survives_the_next_writes(path)


@EACH_FEATURE
@pytest.mark.parametrize("write", ["append", "delete", "update", "add_columns", "their_compaction", "our_compaction"])
def test_a_lost_manifest_is_rebuilt(write, flag, path):
    FEATURES[flag](path)
    COMMITS[write](lance.dataset(path))
    with unchanged(path):
        cut(manifest(path), 0)
        repaired(path)
    assert flag in flags(path)
    survives_the_next_writes(path)


def test_a_fragment_keeps_its_metadata_until_it_is_rewritten(path):
    append_with_metadata(write(documents(300), path), documents(2000, 300))
    command("compact", path, "--target-rows-per-fragment", 1000)
    assert lance.dataset(path).get_fragment(5).metadata.metadata == METADATA and OBJECT_METADATA in flags(path)
    command("compact", path)
    assert fragments(path) == 1 and OBJECT_METADATA not in flags(path)


def test_a_named_deletion_file_is_kept_while_it_is_needed_and_no_longer(path):
    named_deletions(path)
    named = files(path / "_deletions")
    make_older(path)
    command("cleanup", path, "--older-than", "0s")
    assert files(path / "_deletions") == named != {}
    command("compact", path), command("cleanup", path, "--older-than", "0s")
    assert files(path / "_deletions") == {}


def with_mem_wal(path):
    (ds := add_places(fragmented(path))).create_scalar_index("lot", "BTREE")
    ds.initialize_mem_wal(unsharded=True, maintained_indexes=["lot_idx"])
    return lance.dataset(path)


def test_a_memwal_keeps_its_state_and_the_indices_that_it_maintains(path):
    state = with_mem_wal(path).mem_wal_index_details()
    with unchanged(path):
        command("compact", path), command("cleanup", path, "--older-than", "0s")
    assert state and lance.dataset(path).mem_wal_index_details() == state and unindexed_rows(path) == 0
    assert "MemWAL" in command("drop-index", path, "lot_idx", code=UNSUPPORTED)
    add_unknown_index(lance.dataset(path))
    command("compact", path, "--force-rewrite", "--drop-index-coverage")
    assert lance.dataset(path).mem_wal_index_details() == state


def test_a_repair_keeps_how_much_of_the_log_is_in_the_table(path):
    merged = [CompactedSsTable(str(uuid.uuid4()), 7)]
    directory = (ds := with_mem_wal(path)).mem_wal_index_details()["dir_id"]
    state = commit(ds, lance.LanceOperation.UpdateMemWalState(merged, directory)).mem_wal_index_details()
    with unchanged(path):
        cut(manifest(path), 0)
        repaired(path)
        cut(next(path.glob("_indices/*/page_data.lance")))
        repaired(path)
    assert lance.dataset(path).mem_wal_index_details() == state and unindexed_rows(path) == 0
    assert uuid.UUID(merged[0].shard_id).bytes + b"\x10\x07" in manifest(path).read_bytes()


def overlay(path):
    ds = write(documents(), path)
    with ds.get_fragment(0).write_overlay(["lot"]) as writer:
        writer.write_batch(pa.table({"_rowaddr": pa.array([1], pa.uint64()), "lot": pa.array([7], pa.int32())}))
        commit(ds, lance.LanceOperation.DataOverlay([writer.finish()]))


@pytest.mark.parametrize(
    "build, name",
    [(overlay, "overlays"), (lambda path: write(documents(), path, data_storage_version="2.3"), "2.3")],
    ids=["overlays", "2.3"],
)
def test_what_lance_calls_unstable_is_inspected_and_refused(build, name, path, monkeypatch):
    monkeypatch.setenv("LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES", "1")
    build(path)
    with untouched(path):
        health = lancepack.inspect(path)
        assert name in health.refusal and name in command("inspect", path)
        assert (health.rows, health.fragments) == (len(content(path)), 5)
        for line in ("optimize", "cleanup --older-than 0s", "purge", "repair"):
            assert name in command(line.split()[0], path, *line.split()[1:], code=UNSUPPORTED)


def test_a_flag_that_we_do_not_know_is_named_by_inspect(path):
    write(documents(), path).create_scalar_index("lot", "BTREE")
    set_flag(manifest(path), 40)
    health = as_json("inspect", path)
    assert "feature flag 40" in health["refusal"] and [index["name"] for index in health["indices"]] == ["lot_idx"]

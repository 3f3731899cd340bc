"""The fragment reuse index, beside writers that began before our commit."""

import os
import subprocess
import sys

import lance
import pytest
from histories.compare import unindexed_rows

from support import as_json, command, documents, fragmented, fragments, ids, results_of, vintage, write


def assert_index_is_right(path, condition="lot = 3"):
    ds = lance.dataset(path)
    ds.validate()
    unindexed_rows(ds)  # This fails if segments overlap.
    assert "ScalarIndexQuery" in ds.scanner(filter=condition).explain_plan()
    assert ids(ds, filter=condition) == ids(ds, filter=condition, use_scalar_index=False) != []


def index_names(path):
    return sorted(index["name"] for index in lance.dataset(path).list_indices())


def test_deletions_during_a_deferred_commit_and_the_retirement_of_the_chain(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    for turn in range(2):
        results = results_of(path, "--defer-index-remap", "--force-rewrite")
        lance.dataset(path).delete(f"id >= {400 * turn} AND id < {400 * turn + 400}")
        assert [index["action"] for index in as_json("commit", path, *results)["indices"]] == ["deferred"]
        assert_index_is_right(path)
    assert index_names(path) == ["__lance_frag_reuse", "lot_idx"]
    command("compact", path, "--force-rewrite")
    assert_index_is_right(path)
    assert index_names(path) == ["lot_idx"]


@pytest.mark.parametrize("options", [[], ["--defer-index-remap"]], ids=["eager", "deferred"])
def test_an_entry_that_is_stamped_older_than_the_index_that_needs_it(options, path):
    ds = fragmented(path)
    ds.create_scalar_index("id", "BTREE")
    began = ds.version
    ds.update_config({"team": "search"})
    ds.create_scalar_index("lot", "BITMAP")
    script = f"import lance; lance.dataset({str(path)!r}, {began}).optimize.compact_files(defer_index_remap=True)"
    subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": os.environ["LANCEPACK_OLD_PYLANCE"]}, check=True)
    for _ in range(2):
        command("compact", path, "--force-rewrite", *options)
        assert_index_is_right(path)


def optimize_if_it_may(stale):
    try:
        stale.optimize.optimize_indices(num_indices_to_merge=5)
    except (OSError, RuntimeError) as error:
        assert "conflict" in str(error).lower()


def test_an_earlier_indexer_after_a_commit_that_could_defer_only_some_indices(path):
    ds = fragmented(path)
    ds.create_scalar_index("lot", "BTREE"), ds.create_scalar_index("id", "ZONEMAP")
    ds.insert(documents(50, 2000))
    command("compact", path, "--defer-index-remap")
    optimize_if_it_may(ds)
    assert index_names(path) == ["id_idx", "lot_idx"]
    assert_index_is_right(path)


def test_an_earlier_indexer_after_a_deferred_commit_and_then_an_eager_one(path):
    """The second commit replaces one segment for a part of its fragments, and keeps the chain for the other."""
    ds = fragmented(path)
    ds.create_scalar_index("lot", "BTREE")
    ds.insert(documents(600, 2000), max_rows_per_file=200)
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.insert(documents(50, 3000))
    command("compact", path, "--defer-index-remap", "--target-rows-per-fragment", 900)
    lance.dataset(path).delete("id < 200")
    command("compact", path, "--target-rows-per-fragment", 700)
    assert index_names(path) == ["__lance_frag_reuse", "lot_idx", "lot_idx"]
    optimize_if_it_may(ds)
    assert_index_is_right(path)


def test_an_earlier_indexer_after_only_updated_rows_were_compacted(path):
    """With stable row ids, an update adds its fragment to a segment, although the indexer never saw it there."""
    ds = write(documents(), path, 1, enable_stable_row_ids=True)
    ds.create_scalar_index("text", "INVERTED")
    ds.insert(documents(50, 2000))
    other = lance.dataset(path)
    for where in ("id < 100", "id >= 100 AND id < 180"):
        other.update({"lot": "3"}, where=where)
    other.delete("id < 50")
    options = ["--excluded-fragment-ids", "0,1", "--materialize-deletions-threshold", "0.01"]
    assert as_json("compact", path, *options)["fragments_removed"] == 2
    optimize_if_it_may(ds)
    unindexed_rows(lance.dataset(path))
    assert index_names(path) == ["text_idx"]


def test_an_earlier_writer_can_read_our_transaction_about_an_index_without_details(path):
    stale = lance.dataset(vintage("legacy-0.12.3", path))
    command("compact", path)
    stale.insert(stale.head(2))
    assert fragments(path) == 2

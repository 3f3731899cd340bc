"""Each scalar index takes new rows, answers as a scan does, and can be extended and remapped by pylance."""

import lance
import pyarrow as pa
import pytest
from new_rows import GROWTH, ONLY_WE_EXTEND, SCALARS, STABLE, check_through_upkeep, json_index, rows

from support import (
    UNSUPPORTED,
    add_unknown_index,
    as_json,
    command,
    ids,
    index_files,
    write,
)


@STABLE
@GROWTH
@pytest.mark.parametrize("kind", SCALARS)
def test_scalars(kind, new_rows, expected_segments, stable, path):
    column, config, conditions = SCALARS[kind]

    def check(ds):
        for condition in conditions:
            assert "_idx" in ds.scanner(filter=condition).explain_plan()
            assert ids(ds, filter=condition) == ids(ds, filter=condition, use_scalar_index=False) != []

    def create(ds):
        ds.create_scalar_index(column, config)

    operation = "index" if stable else "optimize"
    check_through_upkeep(
        path,
        stable,
        column.split(".")[0],
        create,
        check,
        new_rows,
        expected_segments,
        operation,
        kind not in ONLY_WE_EXTEND,
    )


def test_what_cannot_be_extended_is_named_with_its_remedy(path):
    ds = add_unknown_index(write(rows(500), path))
    ds.create_scalar_index("doc", json_index("btree"))
    ds.create_scalar_index("lot", "BITMAP")
    ds.insert(rows(2, 500).set_column(6, "doc", pa.array(['{"n": "seven"}'] * 2, pa.json_())))
    before = set(index_files(path, "*"))
    report = as_json("index", path)
    assert [index["name"] for index in report["indices"]] == ["lot_idx"]
    assert {index["name"]: index["unindexed_rows"] for index in report["skipped"]} == {"doc_idx": 2, "at_idx": 2}
    assert set((path / "_indices").glob("*/*")) == before | set(index_files(path, "*"))
    assert 'optimize_indices(index_names=["at_idx"])' in command("optimize", path)


def test_an_index_of_list_elements_that_has_lost_a_key_holds_back_only_a_purge(path):
    (ds := write(rows(500), path)).create_scalar_index(*SCALARS["LIST_ELEMENT"][:2])
    ds.drop_columns(["parts.item.body"])
    ds.insert(ds.head(5))
    (skipped,) = as_json("optimize", path)["indexing"]["skipped"]
    assert "keys was dropped" in skipped["reason"] and len(lance.dataset(path).get_fragments()) == 2
    assert "parts_idx" in command("purge", path, code=UNSUPPORTED)

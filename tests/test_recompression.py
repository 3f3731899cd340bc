"""A rewrite copies a page only if it was written under the settings that its column has now."""

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest

from support import as_json, command, results_of, unchanged, write

ZSTD = {"lance-encoding:compression": "zstd", "lance-encoding:compression-level": "3"}
ROWS = 40_000


def logs(start=0, settings=None, is_nested=False):
    lines = [np.random.default_rng(start + n).bytes(50).hex() for n in range(ROWS // 500)]
    text = [f"{start + n} {lines[n // 500]}" for n in range(ROWS)]
    field = pa.field("text", pa.string(), metadata=settings)
    if is_nested:
        field, text = pa.field("text", pa.struct([field])), [{"text": line} for line in text]
    return pa.table([range(start, start + ROWS), text], schema=pa.schema([("id", pa.int64()), field]))


def size(ds):
    return sum(file.file_size_bytes for fragment in ds.get_fragments() for file in fragment.data_files())


def beside_pylance(path):
    """The table's size over that of the same rows, as pylance would write them now."""
    ds = lance.dataset(path)
    options = {"mode": "overwrite", "data_storage_version": ds.data_storage_version}
    return size(ds) / size(lance.write_dataset(ds.to_table(), path.with_name("fresh"), **options))


def outdated(path):
    return {column.name: column.outdated_bytes / column.bytes for column in lancepack.inspect(path).columns}


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("old, new", [(None, ZSTD), (ZSTD, dict.fromkeys(ZSTD))], ids=["on", "off"])
@pytest.mark.parametrize("options", ["--force-rewrite", "--sort-by id", "--preserve-order"])
def test_a_rewrite_follows_the_present_settings(options, old, new, version, path):
    write(logs(settings=old), path, 2, data_storage_version=version).update_field_metadata({"text": new})
    assert not 0.7 < beside_pylance(path) < 1.4 and outdated(path) == {"id": 0, "text": 1}
    with unchanged(path):
        command("compact", path, *options.split(), "--verify")
    assert 0.8 < beside_pylance(path) < 1.2 and outdated(path) == {"id": 0, "text": 0}


def test_a_member_of_a_struct_has_settings_of_its_own(path):
    write(logs(is_nested=True), path, 2).update_field_metadata({"text.text": ZSTD})
    with unchanged(path):
        command("compact", path)
    assert beside_pylance(path) < 1.2


def test_inspect_tells_old_bytes_from_new_and_names_the_command(path):
    (ds := write(logs(), path, 1)).update_field_metadata({"text": ZSTD})
    old_bytes = as_json("inspect", path)["columns"][1]["bytes"]
    ds.insert(logs(ROWS, ZSTD))
    columns = as_json("inspect", path)["columns"]
    assert [column["outdated_bytes"] for column in columns] == [0, old_bytes]
    assert sum(column["bytes"] for column in columns) == pytest.approx(size(ds), rel=0.02)
    assert "--force-rewrite" in command("inspect", path)


def test_reencoding_copies_no_page_here_or_on_a_worker(path):
    write(logs(), path, 2)
    with unchanged(path):
        assert lancepack.compact(path, force_rewrite=True).paths.splice > 0
        paths = lancepack.compact(path, force_rewrite=True, compaction_mode="reencode").paths
        assert paths.splice == paths.repack == 0 < paths.reencode
        results = results_of(path, "--force-rewrite", "--compaction-mode", "reencode")
        assert as_json("commit", path, *results)["paths"]["splice"] == 0

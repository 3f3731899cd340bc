"""What every object store is tested with."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import s3

from support import as_json, command, documents, fragmented, fragments, ids, unchanged, write


def check_every_command(uri, options, secret, tmp_path):
    flags = s3.flags(options)
    ds = write(documents(30_000, dim=256), uri, 3, storage_options=options, data_storage_version="2.1")
    ds.create_scalar_index("lot", "BTREE")
    ds.delete("id % 6 = 1")
    with unchanged(uri, storage_options=options):
        assert as_json("inspect", uri, *flags)["next_command"] == "compact"
        (task,) = as_json("plan", uri, "--out", tmp_path, *flags)["task_files"]
        command("run", task, "--out", result := tmp_path / "result", *flags)
        assert secret not in Path(task).read_text() + result.read_text()
        command("commit", uri, result, *flags)
        command("migrate", f"{uri}/", "--data-storage-version", "2.2", "--verify", *flags)
        command("compact", uri, "--force-rewrite", "--memory-limit", "128MiB", *flags)
        assert as_json("compact", uri, "--cluster-by", "lot,text", "--verify", *flags)["sorted_rows"] == 25_000
        assert as_json("cleanup", uri, "--older-than", "0s", *flags)["bytes_freed"] > 70e6
        assert "status=idle" in command("maintain", uri.removesuffix("docs.lance"), *flags)
        command("verify", uri, "--deep", *flags)
    ds = lance.dataset(uri, storage_options=options)
    assert as_json("take", uri, "--offsets", 1, "--columns", "id", *flags) == ds.take([1], ["id"]).to_pylist()
    assert fragments(uri, storage_options=options) == 1
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)

    branch = ds.create_branch("team/dév")
    branch.insert(documents(50, 30_000, dim=256))
    branch.add_columns({"twice": "id * 2"})
    upkeep = ["--branch", "team/dév", "--max-data-files-per-fragment", 1, "--older-than", "0s"]
    report = as_json("optimize", uri, *upkeep, "--scope", "repack_columns", *flags)
    assert report["compaction"]["files_folded"] == 4 and report["cleanup"]["versions_kept"] == 1
    assert ids(ds.checkout_version(("team/dév", None)), filter="twice = 60002") == [30_001]
    assert any(part["name"] == "team/dév" and part["bytes"] > 25e6 for part in as_json("inspect", uri, *flags)["disk"])


def check_racing_compactions(uri, options, variables):
    fragmented(uri, storage_options=options)
    with unchanged(uri, storage_options=options), ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: as_json("compact", uri, env=os.environ | variables), range(3)))
    assert sum(len(report["commits"]) for report in reports) == 1

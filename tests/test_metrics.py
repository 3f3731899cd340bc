"""The file of metrics, as Prometheus's own parser reads it."""

import json
import os
import re
import shutil
import subprocess
import time

import lance
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import FAILURE, ROOT, USAGE, as_json, command, documents, files, fragmented, maintaining


def read(file):
    samples = [sample for family in text_string_to_metric_families(file.read_text()) for sample in family.samples]
    return {(sample.name.removeprefix("lancepack_"), sample.labels.get("table")): sample.value for sample in samples}


def test_the_figures_of_a_table_with_an_awkward_name(tmp_path):
    fragmented(plain := tmp_path / "plain").create_scalar_index("lot", "BTREE")
    path, file = plain.rename(tmp_path / 'say "é" \\n {a="b"} 1.lance'), tmp_path / "out" / "lancepack.prom"
    before, started = files(path), int(time.time())
    outcome = as_json("maintain", tmp_path, "--older-than", "0s", "--metrics-file", file)
    found = {name: value for (name, table), value in read(file).items() if table == str(path)}
    assert started <= found.pop("last_success_timestamp_seconds") <= time.time()
    written = sum(size for new, size in files(path).items() if new not in before and new.suffix == ".lance")
    assert 0 < found.pop("last_pass_duration_seconds") < time.time() - started
    assert found == {
        "failures_total": 0,
        "fragments": 1,
        "unindexed_rows": 0,
        "deleted_rows": 0,
        "index_segments": 1,
        "versions": 1,
        "disk_bytes": sum(files(path).values()),
        "reclaimable_bytes": 0,
        "pinned_bytes": 0,
        "written_bytes_total": written,
        "freed_bytes_total": outcome["cleanup"]["bytes_freed"],
    }
    assert list(file.parent.iterdir()) == [file]


def test_disk_is_told_apart_by_what_can_free_it_and_a_resting_table_notices_a_deleted_tag(path, tmp_path):
    (ds := fragmented(path)).tags.create("run", ds.version)
    command("compact", path)
    lance.dataset(path).delete("id = 0")
    with maintaining(path, "--metrics-file", file := tmp_path / "lancepack.prom") as next_line:
        next_line(), next_line()
        found = {name: value for (name, _), value in read(file).items()}
        health = as_json("inspect", path)
        parts = {part["kind"]: part["bytes"] for part in health["disk"]}
        assert (found["pinned_bytes"], found["reclaimable_bytes"]) == (parts["tag"], parts["old_versions"])
        assert (found["disk_bytes"], found["versions"], found["deleted_rows"]) == (sum(parts.values()), 5, 1)
        assert found["pinned_bytes"] > found["disk_bytes"] / 3
        for location in (path, tmp_path):
            assert re.search(r"No cleanup can free [\d.]+ KiB: the tag run keeps", command("inspect", location))
        ds.tags.delete("run")
        assert any(next_line() and read(file)["pinned_bytes", str(path)] == 0 for _ in range(2000))
    assert read(file)["reclaimable_bytes", str(path)] == parts["tag"] + parts["old_versions"]


def test_counters_and_the_last_success_outlive_the_process(tmp_path):
    a, b, file = tmp_path / "db" / "a.lance", tmp_path / "db" / "b.lance", tmp_path / "lancepack.prom"
    fragmented(a), fragmented(b)
    run = ["maintain", tmp_path / "db", "--metrics-file", file]
    command(*run)
    first = read(file)
    min(a.glob("_versions/*.manifest")).write_bytes(b"garbage")
    shutil.rmtree(b)
    command(*run, code=FAILURE), command(*run, code=FAILURE)
    later = read(file)
    assert later["failures_total", str(a)] == 2 and not any(table == str(b) for _, table in later)
    for name in ("last_success_timestamp_seconds", "written_bytes_total"):
        assert later[name, str(a)] == first[name, str(a)] > 0
    shutil.rmtree(a)
    command(*run, code=USAGE)
    assert read(file)["failures_total", str(a)] == 3


def test_a_reader_never_sees_half_a_file_and_a_resting_table_keeps_its_figures(path, tmp_path):
    (ds := fragmented(path)).create_scalar_index("lot", "BTREE")
    ds.insert(documents(30, 2000))
    with maintaining(path, "--no-index", "--metrics-file", file := tmp_path / "lancepack.prom") as next_line:
        for _ in range(20):
            next_line()
            assert len(found := read(file)) == 14 and found["unindexed_rows", str(path)] == 30
    named = set(re.findall(r"\blancepack_(\w+)", (ROOT / "docs/database.md").read_text()))
    assert named == {name for name, _ in found}


def test_a_file_that_cannot_be_written_is_refused_before_any_work(path):
    fragmented(path)
    before = files(path)
    assert "cannot access" in command("maintain", path, "--metrics-file", min(before) / "x.prom", code=FAILURE)
    assert files(path) == before


def series(file):
    return dict(line.rsplit(" ", 1) for line in file.read_text().splitlines() if not line.startswith("#"))


def test_two_files_of_one_database_have_no_series_in_common(tmp_path):
    for name in "ab":
        fragmented(tmp_path / "db" / f"{name}.lance")
        command("maintain", tmp_path / "db", "--include", name, "--metrics-file", tmp_path / f"{name}.prom")
    assert not series(tmp_path / "a.prom").keys() & series(tmp_path / "b.prom").keys()


@pytest.mark.skipif("LANCEPACK_PROMTOOL" not in os.environ, reason="needs Prometheus's promtool")
def test_the_manuals_alerts_fire_when_they_should(tmp_path):
    def metrics(name, *options, code=0):
        """The series of a run, with its times as they are when Prometheus's test evaluates the alerts."""
        command("maintain", tmp_path / name, "--metrics-file", file := tmp_path / f"{name}.prom", *options, code=code)
        subprocess.run([promtool, "check", "metrics"], input=file.read_bytes(), check=True)
        return {key: 7200 if "timestamp" in key and value != "0" else value for key, value in series(file).items()}

    def case(values, firing, hours=2):
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": f"{hours}h"}
        inputs = [{"series": key, "values": f"{value}+0x300"} for key, value in values.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query | {"exp_samples": expected}]}

    promtool = os.environ["LANCEPACK_PROMTOOL"]
    fragmented(tmp_path / "healthy"), fragmented(tmp_path / "damaged")
    min(tmp_path.glob("damaged/_versions/*.manifest")).write_bytes(b"garbage")
    (dataset := fragmented(tmp_path / "behind")).create_scalar_index("lot", "BTREE")
    dataset.insert(documents(100_001, 2000))
    (dataset := fragmented(tmp_path / "pinned")).tags.create("run", dataset.version)
    dataset.delete("id > 100")
    # The alert passes over a table of less than a gigabyte.
    pinned = metrics("pinned")
    large = {
        key: int(value) * 10**5 if re.search("(disk|pinned)_bytes", key) else value for key, value in pinned.items()
    }
    cases = [
        case(pinned, []),
        case(large, ["LanceDiskPinned"]),
        case(healthy := metrics("healthy"), []),
        case(healthy, ["LanceUpkeepNotRunning", "LanceTableNotMaintained"], hours=4),
        case(metrics("mistyped", code=USAGE), ["LanceUpkeepNotRunning"]),
        case({}, ["LanceUpkeepNotRunning"]),
        case(metrics("damaged", code=FAILURE), ["LanceTableNotMaintained"]),
        case(metrics("behind", "--no-index"), ["LanceIndexFallingBehind"]),
    ]
    (tmp_path / "rules.yml").write_text(
        re.search(r"groups:\n.*?(?=```)", (ROOT / "docs/database.md").read_text(), re.S)[0]
    )
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": cases}))
    subprocess.run([promtool, "test", "rules", tmp_path / "test.yml"], check=True)

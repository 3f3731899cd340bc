"""Keeping a database healthy."""

import contextlib
import json
import re
import signal
import subprocess
import time

import lance
import pytest

from support import BINARY, FAILURE, USAGE, command, content, files, fragmented, fragments, maintaining


def lines(*args, code=0):
    outcomes = map(json.loads, command("maintain", *args, "--json", code=code).splitlines())
    return {outcome["table"].rsplit("/", 1)[1]: outcome for outcome in outcomes}


def test_it_cleans_up_only_with_a_retention(tmp_path):
    fragmented(tmp_path / "a.lance"), fragmented(tmp_path / "team" / "b.lance")
    assert [(name, line["cleanup"]) for name, line in lines(tmp_path).items()] == [("a.lance", None), ("b.lance", None)]
    assert fragments(tmp_path / "a.lance") == fragments(tmp_path / "team" / "b.lance") == 1
    assert lines(tmp_path / "a.lance", "--older-than", "0s")["a.lance"]["cleanup"]["versions_kept"] == 1
    assert "no Lance table" in command("maintain", tmp_path / "typo", code=USAGE)


def test_a_failed_compaction_stops_neither_other_tables_nor_its_own_cleanup(tmp_path):
    fragmented(tmp_path / "a.lance"), fragmented(tmp_path / "b.lance")
    min(files(tmp_path / "a.lance" / "data")).write_bytes(b"")
    found = lines(tmp_path, "--older-than", "0s", code=FAILURE)
    assert found["a.lance"]["errors"] and found["a.lance"]["cleanup"]["versions_removed"] == 1
    assert not found["b.lance"]["errors"] and fragments(tmp_path / "b.lance") == 1


def test_what_a_clone_references_stays_even_behind_a_link(tmp_path, tmp_path_factory):
    source = tmp_path_factory.mktemp("elsewhere") / "source.lance"
    fragmented(source).shallow_clone(str(clone := tmp_path / "clone.lance"), 2)
    (tmp_path / "source.lance").symlink_to(source)
    lance.dataset(clone).tags.create("kept", lance.dataset(clone).version)
    expected = content(clone)
    assert lines(tmp_path, "--older-than", "0s")["source.lance"]["cleanup"]["versions_kept"] == 1
    assert content(clone, version="kept").equals(expected)


def test_it_repeats_and_stops_on_sigterm(tmp_path):
    fragmented(tmp_path / "a.lance")
    with subprocess.Popen(
        [BINARY, "maintain", tmp_path, "--every", "50ms"], stdout=subprocess.PIPE, text=True
    ) as process:
        first, second = process.stdout.readline(), process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=30) == 0
    assert "status=changed fragments_before=5 fragments_after=1" in first and "status=idle" in second


def test_a_resting_table_is_looked_at_again_after_a_commit_a_lost_tag_and_an_expiry(path):
    def wait_for(wanted):
        deadline = time.monotonic() + 60
        while not wanted(line := next_line()):
            assert time.monotonic() < deadline and not line["errors"], line

    fragmented(path).tags.create("first", 1)
    with maintaining(path, "--older-than", "1s") as next_line:
        # The versions that the compaction replaced expire while the table rests.
        wait_for(lambda line: line["cleanup"]["versions_kept"] == 2)
        wait_for(lambda line: line["cleanup"]["kept_for_references"] == [1] and not line["cleanup"]["files_removed"])
        lance.dataset(path).tags.delete("first")
        wait_for(lambda line: line["cleanup"]["versions_kept"] == 1)
        lance.dataset(path).delete("id % 2 = 0")
        wait_for(lambda line: line["compaction"])


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_every_line_of_the_log_has_the_time(flags, tmp_path):
    timed = re.compile(r'(time=|\{.*"time":")\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ')
    database, metrics = tmp_path / "db", tmp_path / "out" / "lancepack.prom"
    args = [BINARY, "maintain", database, "--every", "20ms", "--metrics-file", metrics, *flags]
    with subprocess.Popen(args, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as service:

        def read_until(word):
            while word not in (line := service.stdout.readline()):
                assert timed.match(line), line
            assert timed.match(line), line

        try:
            read_until("error")
            fragmented(tmp_path / "a.lance")
            database.mkdir()
            (tmp_path / "a.lance").rename(database / "a.lance")
            read_until("fragments_after" if not flags else "fragments_added")
            # The file cannot replace a directory.
            while not metrics.is_dir():
                metrics.unlink(missing_ok=True)
                with contextlib.suppress(FileExistsError):
                    metrics.mkdir()
            read_until("warning")
        finally:
            service.kill()
    refusal = command("maintain", database, "--exclude", "mistyped", *flags, code=USAGE).splitlines()
    assert refusal and all(map(timed.match, refusal))

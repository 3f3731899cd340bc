"""A quick sample of the differential test. `cargo xtask histories` runs any number."""

from dataclasses import replace

import pytest
from histories import replay, steps
from histories.committers import COMMITTERS
from histories.compare import Disagreement, check_recall
from histories.draw import Step, draw_history
from histories.replay import failure_report, judge, run_seed, shorten

SEEDS_PER_CASE = 25


CASES = [("plain", range(first, first + SEEDS_PER_CASE)) for first in range(0, 200, SEEDS_PER_CASE)]
CASES += [(committer, range(8 * number, 8 * number + 8)) for number, committer in enumerate(COMMITTERS[1:])]


@pytest.mark.parametrize("committer, seeds", CASES, ids=str)
def test_the_maintained_table_agrees_with_the_untouched_one(committer, seeds):
    rewrites = 0
    for seed in seeds:
        outcome = run_seed(seed, committer)
        assert not outcome.is_ours, failure_report(seed, outcome, committer)
        rewrites += outcome.rewrites
    assert rewrites >= len(seeds), "too little was compacted for these histories to show anything"


def test_a_lost_row_is_noticed_and_its_history_shortened(monkeypatch):
    monkeypatch.setitem(steps.OURS, "compact", lambda side, options: side.open().delete("id = 1"))
    append = Step("append", {"rows": 5, "files": 1, "seed": 0})
    history = replace(
        draw_history(0), columns=[], steps=[append, Step("tag"), append, Step("compact", {"options": []})]
    )
    short, outcome = shorten(history, judge(history))
    assert [step.name for step in short.steps] == ["append", "compact"] and "ids [1] are lost" in outcome.problem


def test_pylance_is_blamed_only_for_an_error_that_it_has_alone_too(monkeypatch):
    def failing_with(own_error):
        def read(side):
            raise OSError("a page is damaged in /tmp/a/7.lance" if side.open().version > 1 else own_error)

        return read

    monkeypatch.setitem(steps.OURS, "compact", lambda side, options: side.open().update_config({"marked": "yes"}))
    monkeypatch.setattr(replay, "_in_pylance", lambda step: [])
    append = Step("append", {"rows": 5, "files": 1, "seed": 0})
    history = replace(draw_history(0), columns=[], steps=[append, Step("compact", {"options": []}), Step("read")])
    for own_error, is_ours in [("a page is damaged in /tmp/b/12.lance", False), ("out of memory", True)]:
        monkeypatch.setitem(steps.THEIRS, "read", failing_with(own_error))
        assert judge(history).is_ours == is_ours


def test_a_step_may_not_make_a_graph_search_much_worse():
    check_recall([0, 6], [2, 7])
    with pytest.raises(Disagreement, match="misses 3 of 10"):
        check_recall([0, 6], [3, 0])

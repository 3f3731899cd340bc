"""A quick sample of the differential test. `cargo xtask histories` runs any number."""

from dataclasses import replace

import pytest
from histories import steps
from histories.draw import Step, draw_history
from histories.replay import failure_report, judge, run_seed, shorten

SEEDS_PER_CASE = 25


@pytest.mark.parametrize("first", range(0, 200, SEEDS_PER_CASE))
def test_the_maintained_table_agrees_with_the_untouched_one(first):
    rewrites = 0
    for seed in range(first, first + SEEDS_PER_CASE):
        outcome = run_seed(seed)
        assert not outcome.is_ours, failure_report(seed, outcome)
        rewrites += outcome.rewrites
    assert rewrites >= SEEDS_PER_CASE, "too little was compacted for these histories to show anything"


def test_a_lost_row_is_noticed_and_its_history_shortened(monkeypatch):
    monkeypatch.setitem(steps.OURS, "compact", lambda side, options: side.open().delete("id = 1"))
    append = Step("append", {"rows": 5, "files": 1, "seed": 0})
    history = replace(
        draw_history(0), columns=[], steps=[append, Step("tag"), append, Step("compact", {"options": []})]
    )
    short, outcome = shorten(history, judge(history))
    assert [step.name for step in short.steps] == ["append", "compact"] and "ids [1] are lost" in outcome.problem

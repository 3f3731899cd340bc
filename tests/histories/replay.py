"""Applies a history to both tables, compares them after each step, and shortens a history that fails."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import lance
import numpy as np

from .committers import maintained_side
from .compare import INDICES, Disagreement, answer, check_answer, check_recall, check_rows, rows, unindexed_rows
from .draw import Step, draw_history
from .order import check_order
from .side import Side
from .steps import OURS, THEIRS, WRITES

# pylance allows these writes in some file versions alone, so after a migration it may refuse them on one table.
REFUSALS_BY_VERSION = ["add sub column is not supported", 'Cannot automatically convert Struct("data"']
REFUSALS_BY_VERSION += ["Packed struct encoder currently only implemented", "Encoding task failed"]
REFUSALS_BY_VERSION += ["does not encode struct validity", "is not enabled by the selected file format"]
# All files of a legacy table share one dictionary. In later versions pylance's update can fail to join theirs.
REFUSALS_BY_VERSION += ["Dictionary key bigger than the key type"]
# pylance cannot add a column to a legacy fragment that starts with many deleted rows, which depends on their order.
REFUSAL_BY_ORDER = "missing too many rows in merge"
# A delete of pylance's fails if the rows that its index finds happen to come after those that it scans.
FAULT_BY_TIMING = "integers are ordered up to"
# The steps of ours that may change which rows are indexed.
INDEXING = ("index", "optimize", "maintain", "repair")


@dataclass(frozen=True)
class Outcome:
    """How far a history got. `problem` says why it ended early, and `is_ours` whether lancepack is to blame."""

    step: int
    rewrites: int
    problem: str | None = None
    is_ours: bool = False

    @property
    def symptom(self):
        """The problem without what differs between two tables that have the same fault: paths, ids and counts."""
        return re.sub(r"\S*/\S*|\[[\d, ]*\]|[0-9a-f-]*\d[0-9a-f-]*", "#", self.problem or "")


class OracleFailed(Exception):
    """pylance cannot read the untouched table, or cannot write to both alike, so there is nothing to compare.

    Its cause is pylance's error.
    """


def attempt(action, *args, **arguments):
    """What `action` returns, and what it raises. A panic in pylance is no `Exception`."""
    try:
        return action(*args, **arguments), None
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        return None, error


class Replay:
    def __init__(self, ours, theirs):
        self.ours = ours
        self.theirs = theirs
        self.expected = None
        self.answers = []
        # For each search of a graph, how many true neighbours the maintained table missed after the last step.
        self.misses = []
        self.tagged = []
        self.rewrites = 0

    def apply(self, number, step):
        ours = self.ours
        theirs = self.theirs
        if step.name in WRITES:
            # What pylance refuses to do to its own table is no part of the history.
            if attempt(WRITES[step.name], theirs, **step.arguments)[1]:
                return
            if step.name == "restore" and (erased := ours.erased_from_tags[len(ours.tags) - 1]):
                theirs.open().delete(f"id + 0 IN ({','.join(map(str, erased))})")
            self.note_versions(theirs, number)
            if error := attempt(self.read_expected, step)[1]:
                raise OracleFailed from error
            if error := attempt(WRITES[step.name], ours, **step.arguments)[1]:
                is_migrated = ours.open().data_storage_version != theirs.open().data_storage_version
                is_by_version = is_migrated and any(refusal in str(error) for refusal in REFUSALS_BY_VERSION)
                if is_by_version or REFUSAL_BY_ORDER in str(error) or FAULT_BY_TIMING in str(error):
                    raise OracleFailed from error
                raise error
        elif self.expected is None:
            return
        elif step.name in THEIRS:
            THEIRS[step.name](ours, **step.arguments)
        else:
            self.maintain(step)
            while ours.deleted_by_rivals:
                theirs.open().delete(ours.deleted_by_rivals.pop())
                self.note_versions(theirs, number)
                self.read_expected(step)
                # A search now has other true neighbours.
                self.misses = None
        self.note_versions(ours, number)
        misses = self.compare()
        if step.name in OURS and self.misses is not None:
            check_recall(self.misses, misses)
        self.misses = misses
        if step.name in ("cleanup", "pylance cleanup", "clean sources", "maintain", "purge", "erase"):
            self.compare_tags()

    def compare_tags(self):
        ours = self.ours
        for number, (path, _) in enumerate(ours.tags):
            expected = self.tagged[number]
            if erased := ours.erased_from_tags[number]:
                expected = expected.filter(~np.isin(expected["id"], erased))
            check_rows(rows(lance.dataset(**ours.where(path), version=f"t{number}"), ours.step_of_version), expected)

    def maintain(self, step):
        side = self.ours
        before = side.open()
        unindexed = unindexed_rows(before)
        OURS[step.name](side, **step.arguments)
        after = side.open()
        if after.version == before.version:
            return
        self.rewrites += 1
        side.lancepack("verify", side.path, "--deep")
        # Once a file has version 2.2, pylance's next write turns the table's blob columns into blob v2.
        is_promoted = side.deleted_by_rivals and "lance.blob.v2" in "".join(map(str, after.schema.types))
        if step.name != "migrate" and not is_promoted and not after.schema.equals(before.schema, check_metadata=True):
            raise Disagreement(f"the schema changed from {before.schema} to {after.schema}")
        if step.name not in INDEXING and not side.deleted_by_rivals and unindexed_rows(after) != unindexed:
            raise Disagreement(f"the unindexed rows went from {unindexed} to {unindexed_rows(after)}")
        check_order(after)
        if not attempt(before.validate)[1]:
            after.validate()

    @staticmethod
    def note_versions(side, step_number):
        side.step_of_version += [step_number] * (side.open().version + 1 - len(side.step_of_version))

    def read_expected(self, step):
        dataset = self.theirs.open()
        self.expected = rows(dataset, self.theirs.step_of_version)
        if step.name == "tag":
            self.tagged.append(self.expected)
        indices = [INDICES[index.name] for index in dataset.describe_indices() if index.name in INDICES]
        # One index answers every vector query, and only a graph is close enough with the settings for a graph.
        if any(index.column == "vector" and not index.is_graph for index in indices):
            indices = [index for index in indices if not index.is_graph]
        self.answers = [
            (index, query, answer(dataset, query, use_index=not index.is_graph))
            for index in indices
            for query in index.queries
        ]

    def compare(self):
        """Checks the rows and every index's answers, and returns the misses of each graph search."""
        dataset = self.ours.open()
        check_rows(rows(dataset, self.ours.step_of_version), self.expected)
        unindexed_rows(dataset)
        misses = []
        for index, query, expected in self.answers:
            found = answer(dataset, query)
            # An index that was never maintained can be stale itself, so a scan's answer is right too.
            if attempt(check_answer, index, query, found, expected)[1]:
                check_answer(index, query, found, answer(self.theirs.open(), query, use_index=False))
            if index.is_graph:
                misses.append(len(set(expected) - set(found)))
        return misses


def replay(history, is_control=False):
    # After a panic, pylance's other threads may still be writing files while the directory is removed.
    with (
        tempfile.TemporaryDirectory(prefix="history-", ignore_cleanup_errors=True) as directory,
        maintained_side(Path(directory, "maintained"), history) as ours,
    ):
        ours.declares_with_lancepack = not is_control
        run = Replay(ours, Side(Path(directory, "untouched"), history))
        for number, step in enumerate(history.steps):
            if error := attempt(run.apply, number, step)[1]:
                is_ours = not isinstance(error, OracleFailed)
                cause = error if is_ours else error.__cause__
                return Outcome(number, run.rewrites, f"{type(cause).__name__}: {cause}", is_ours)
        return Outcome(len(history.steps), run.rewrites)


def _in_pylance(step):
    """The nearest steps that pylance has to one of ours."""
    options = step.arguments.get("options", [])
    rows = options[options.index(flag) + 1] if (flag := "--target-rows-per-fragment") in options else 1 << 20
    compaction = Step("pylance compact", {"defer": "--defer-index-remap" in options, "rows": rows})
    indexing = Step("optimize indices", {"merge": 5})
    moves_no_row = ("index", "cleanup", "clean sources", "plan", "erase", "repair", "repair a power cut")
    return [compaction] * (step.name not in moves_no_row) + [indexing] * (step.name in INDEXING)


def _controls(history):
    """The same history without lancepack, in each way that may show a fault of pylance's own."""
    without = [step for step in history.steps if step.name not in OURS]
    replaced = [same for step in history.steps for same in (_in_pylance(step) if step.name in OURS else [step])]
    # pylance cannot migrate, so a migration's control is a table that has the new file version from the start.
    migrations = [step.arguments["version"] for step in history.steps if step.name == "migrate"]
    for version in dict.fromkeys([history.version, *reversed(migrations)]):
        yield replace(history, version=version, steps=without)
        yield replace(history, version=version, steps=replaced)


def judge(history):
    """Replays a history once, and finds out whose fault a failure is.

    pylance has faults of its own. A failure is one of those if a control, in which lancepack is left out or pylance
    works in its place, fails with the same error. A failure at our own step is ours.
    """
    outcome = replay(history)
    if not outcome.is_ours or history.steps[outcome.step].name in OURS:
        return outcome
    for control in _controls(replace(history, steps=history.steps[: outcome.step + 1])):
        if replay(control, is_control=True).symptom == outcome.symptom:
            return replace(outcome, is_ours=False)
    return outcome


def shorten(history, outcome):
    """Leaves out each step, column and option that the failure does not need."""

    def simpler(history):
        steps = history.steps
        columns = history.columns
        for at in reversed(range(len(steps) - 1)):
            yield replace(history, steps=steps[:at] + steps[at + 1 :])
        for at in range(len(columns)):
            yield replace(history, columns=columns[:at] + columns[at + 1 :])
        for at, step in enumerate(steps):
            if step.arguments.get("options"):
                bare = Step(step.name, step.arguments | {"options": []})
                yield replace(history, steps=[*steps[:at], bare, *steps[at + 1 :]])

    position = 0
    history = replace(history, steps=history.steps[: outcome.step + 1])
    while position < len(candidates := list(simpler(history))):
        found = judge(candidates[position])
        if found.is_ours and found.step == len(candidates[position].steps) - 1:
            history = candidates[position]
            outcome = found
        else:
            position += 1
    return history, outcome


def run_seed(seed, committer="plain"):
    return judge(draw_history(seed, committer))


def failure_report(seed, outcome, committer="plain"):
    history, outcome = shorten(draw_history(seed, committer), outcome)
    again = f"cargo xtask histories {seed}..{seed + 1} --committer {committer}"
    return f"seed {seed} fails; replay it with `{again}`. Shortened:\n{history}\n{outcome.problem[:1500]}"

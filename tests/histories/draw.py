"""Draws a history from a seed.

Even draws over everything find little, since a fault needs a few features to meet several times. So each seed switches
most features off, and leans hard on those that are left.
"""

from dataclasses import dataclass, field, replace
from random import Random

import pyarrow as pa
from features import SEEDS, spill

from .columns import CONTAINERS, HINTS, INDEXED, LEAVES, VERSIONS, describe, draw_field, kinds_in
from .committers import STEPS_BY_PATH
from .compare import INDICES
from .order import Keys
from .values import least_bytes

# These cross the limits of dictionary keys, legacy batches, chunks, index pages and pages.
ROW_COUNTS = {
    "tiny": [1, 2, 7, 40],
    "small": [60, 130, 300],
    "batches": [300, 1024, 1100, 2100],
    "large": [4100, 34_000],
}
DATA_STEPS = ["update", "upsert", "update column", "add column", "add member", "drop column", "rename column", "cast"]
HISTORY_STEPS = ["clone", "tag", "restore", "pylance compact", "pylance cleanup", "configure"]
OUR_STEPS = ["migrate", "cleanup", "maintain", "plan", "purge", "erase", "repair", "clean sources"]
INDEX_STEPS = ["optimize indices", "stale indexer", "pylance compact", "old compactor", "drop index"]
FEATURE_STEPS = ["append with metadata", "delete by named files", "start a memwal", "change compression"]
OUR_INDEX_STEPS = ["index", "optimize"]


@dataclass(frozen=True)
class Step:
    name: str
    arguments: dict = field(default_factory=dict)

    def __str__(self):
        show = {pa.Field: lambda value: f"<{describe(value)}>", list: lambda value: " ".join(map(str, value))}
        return f"{self.name}: " + ", ".join(f"{k}={show.get(type(v), str)(v)}" for k, v in self.arguments.items())


@dataclass(frozen=True)
class History:
    version: str
    stable_row_ids: bool
    nulls: bool
    long_values: bool
    columns: list
    steps: list
    committer: str = "plain"

    def __str__(self):
        head = f"file version {self.version}, stable row ids: {self.stable_row_ids}, nulls: {self.nulls}"
        head += f", committer: {self.committer}"
        columns = [f"  column {describe(column)}" for column in self.columns]
        return "\n".join([head, *columns, *(f"  {number:2}. {step}" for number, step in enumerate(self.steps))])


def draw_history(seed, committer="plain"):
    history = Drawing(seed).history()
    steps = [step for step in history.steps if committer == "plain" or step.name not in STEPS_BY_PATH]
    return replace(history, steps=steps, committer=committer)


class Drawing:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.version = random.choice([*VERSIONS, "2.2"])
        indices = [name for name, index in INDICES.items() if self.version != "legacy" or index.column != "doc"]
        self.indices = self.some(indices, 1, 3) if self.chance(0.5) else []
        self.has_stable_row_ids = self.chance(0.4)
        self.spills = self.has_stable_row_ids and self.chance(0.5)
        self.kinds = self.some(kinds_in(self.version, LEAVES), 1, 2) + self.some(
            kinds_in(self.version, CONTAINERS), 0, 2
        )
        self.hints = self.chance(0.15)
        # Batches are the limit that a legacy file has, and only rows that are long enough make them differ.
        is_legacy = self.version == "legacy"
        weights = [2, 4, 12 if is_legacy else 4, 1]
        self.sizes = ROW_COUNTS[random.choices(list(ROW_COUNTS), weights)[0]]
        if is_legacy and self.chance(0.5):
            self.kinds.append(random.choice(["string", "vector"]))
        self.defers = self.chance(0.5)
        self.splits = self.chance(0.4)
        self.names = ["append", "delete", "compact", *self.some(DATA_STEPS, 0, 2), *self.some(HISTORY_STEPS, 0, 2)]
        self.names += self.some(OUR_STEPS, 0, 2) + self.some(INDEX_STEPS, 1, 2) * bool(self.indices)
        self.names += self.some(FEATURE_STEPS, 1, 2) * self.chance(0.4)
        if "struct" in self.kinds and self.chance(0.5):
            self.names.append("add member")
        if self.indices and self.chance(0.7):
            self.names += self.random.choices(OUR_INDEX_STEPS, k=2)
        # An indexed column that is rewritten in place leaves its old entries in a segment.
        self.names += ["update indexed"] * (bool(self.indices) and self.chance(0.5))
        self.names += ["clone"] * ("clean sources" in self.names)
        # Runs merge only if they have one order, so a history keeps to one or two.
        flags = random.choices(["--sort-by", "--cluster-by"], [3, 1], k=random.choice([0, 0, 0, 1, 1, 2]))
        self.orders = [[flag, Keys(self.number(), flag == "--sort-by")] for flag in flags]
        # A rewrite leaves one file, so a history that is to fold some needs columns added, and fragments left alone.
        self.names += ["add column", "fold"] * self.chance(0.2)
        self.fields = 0

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, options, least, most):
        return self.random.sample(options, min(len(options), self.random.randint(least, most)))

    def number(self):
        return self.random.randrange(1 << 20)

    def field(self, kind=None):
        self.fields += 1
        return draw_field(self.random, f"c{self.fields}", self.kinds, self.version, self.hints, kind=kind)

    def history(self):
        random = self.random
        columns = [self.field() for _ in range(random.randint(0, 1) if self.indices else random.randint(1, 3))]
        if "add member" in self.names:
            columns.append(self.field("struct"))
        widest = max((least_bytes(column.type) for column in columns), default=1)
        self.sizes = [min(size, max(1, (8 << 20) // widest)) for size in self.sizes]
        columns += [INDEXED[name] for name in sorted({INDICES[index].column for index in self.indices})]
        names = ["append", *["spill"] * self.spills, *["zone seeds"] * self.chance(0.15)]
        names += ["append"] * random.randint(0, 2) + ["create index"] * len(self.indices)
        # Each feature that is on gets its turn.
        middle = self.names[3:] + random.choices(self.names, k=random.randint(2, 6))
        names += random.sample(middle, len(middle))
        # A table is right only if it is still right after pylance's next write to it.
        names += [random.choice(self.rewriters()), "delete", *random.choices(self.names, k=2)]
        self.uncreated = list(self.indices)
        steps = [step for name in names for step in self.steps(name)]
        return History(self.version, self.has_stable_row_ids, self.chance(0.7), self.chance(0.3), columns, steps)

    def rewriters(self):
        """Our steps that write data or index files, as far as they are switched on."""
        return [name for name in self.names if name in ("compact", *OUR_INDEX_STEPS)]

    def index_options(self):
        # Most of these tables are too small for tiers, so a limit gives an index several segments too.
        limit = ["--max-rows-per-segment", self.random.choice(self.sizes)] * self.chance(0.5)
        return limit + ["--retrain"] * self.chance(0.15)

    def predicate(self):
        modulus = self.random.choice([2, 3, 7, 10, 50])
        first = self.random.randrange(2 * max(self.sizes))
        run = f"id >= {first} AND id < {first + self.random.choice(self.sizes)}"
        return self.random.choice([f"id % {modulus} = {self.random.randrange(modulus)}"] * 2 + [run])

    def options(self):
        options = ["--defer-index-remap"] * (self.defers and self.chance(0.7))
        options += [flag for flag in ("--force-rewrite", "--preserve-order", "--verify") if self.chance(0.25)]
        options += ["--compaction-mode", "reencode"] * self.chance(0.1)
        if self.orders and "--preserve-order" not in options and self.chance(0.85):
            options += self.random.choice(self.orders)
        if self.splits and self.chance(0.7):
            options += ["--target-rows-per-fragment", max(20, self.random.choice(self.sizes) * 3 // 2)]
        # The smallest limit makes pages small, so that these tables have several.
        return options + ["--memory-limit", "66MiB"] * self.chance(0.5)

    def between(self):
        """What other writers do while a slow one is at work."""
        quick = [name for name in self.names if name not in ("plan", "stale indexer", "old compactor", "clone", "fold")]
        return [step for name in self.random.choices(quick, k=self.random.randint(0, 2)) for step in self.steps(name)]

    def steps(self, name):
        random = self.random
        match name:
            case "append":
                arguments = {
                    "rows": random.choice(self.sizes),
                    "files": random.choice([1, 1, 2, 4]),
                    "seed": self.number(),
                }
            case "append with metadata":
                arguments = {"rows": random.choice(self.sizes), "seed": self.number()}
            case "delete" | "delete by named files":
                arguments = {"where": self.predicate()}
            case "change compression":
                arguments = {"column": self.number(), "settings": random.choice(HINTS)}
            case "spill":
                return [Step("configure", {"settings": spill(random.choice([0, 0, 30, 300]))})]
            case "zone seeds":
                return [Step("configure", {"settings": SEEDS})]
            case "update":
                arguments = {"where": self.predicate(), "column": self.number()}
            case "upsert" | "update column":
                arguments = {"every": random.choice([2, 9, 100]), "seed": self.number()}
            case "update indexed":
                column = INDICES[random.choice(self.indices)].column
                change = Step(name, {"column": column, "last": random.choice([1, 20, 200]), "seed": self.number()})
                return [change, *self.steps(random.choice(OUR_INDEX_STEPS))]
            case "add column":
                arguments = {"field": self.field(), "empty": self.chance(0.3), "seed": self.number()}
            case "add member":
                arguments = {"field": self.field(), "seed": self.number()}
            case "drop column" | "rename column" | "cast":
                arguments = {"column": self.number()}
            case "create index":
                arguments = {"kind": self.uncreated.pop() if self.uncreated else random.choice(self.indices)}
                arguments["train"] = self.chance(0.9)
                if self.chance(0.5):
                    arguments["options"] = random.choice([[], [], ["--max-rows-per-segment", max(self.sizes)]])
            case "drop index":
                dropped = Step(name, {"kind": random.choice(self.indices)})
                return [dropped, *self.steps("create index") * self.chance(0.7)]
            case "optimize indices":
                arguments = {"merge": random.choice([None, 0, 0, 5])}
            case "pylance compact":
                arguments = {"defer": self.defers, "rows": random.choice([1 << 20, 2 * max(self.sizes)])}
            case "configure":
                versions = [("lance.compaction.data_storage_version", version) for version in VERSIONS[1:]]
                others = [("lance.deletions.inline_max_bytes", "65536"), ("lancepack.sort_by", "id DESC")]
                others += [("lance.row_lineage.spill", random.choice(["true", "false"]))] * self.spills
                arguments = {"settings": dict([random.choice([*others, random.choice(versions)])])}
            case "clone":
                arguments = {"prefix": random.choice(["", "file:", "file://"])}
            case "compact" | "maintain":
                arguments = {"options": self.options()}
            case "fold":
                options = ["--scope", "repack_columns", "--max-data-files-per-fragment", random.choice([1, 2, 2, 3])]
                return [
                    *self.steps("add column"),
                    *self.between(),
                    Step("compact", {"options": [*options, "--verify"]}),
                ]
            case "index":
                arguments = {"options": self.index_options()}
            case "optimize":
                arguments = {"options": self.options() + self.index_options()}
            case "repair":
                seed = self.number()
                return [Step(name, {"seed": seed}), *[Step("repair a power cut")] * (seed % 4 == 0)]
            case "purge":
                return [Step("add and delete a secret"), Step(name)]
            case "erase":
                erasure = Step(name, {"every": random.choice([2, 9, 1000]), "seed": self.number()})
                before = [Step("add and delete a secret"), *[Step("tag")] * self.chance(0.7), *self.between()]
                return [*before, erasure]
            case "migrate":
                arguments = {"version": random.choice(VERSIONS[1:]), "options": self.options()}
            case "restore":
                between = [
                    step for name in random.sample(["delete", "compact", "append"], 2) for step in self.steps(name)
                ]
                return [Step("tag"), *between, Step("restore")]
            case "plan":
                return [Step("plan", {"options": self.options()}), *self.between(), Step("commit")]
            case "stale indexer":
                work = {"merge": random.choice([None, 0, 5]), "kind": random.choice([None, None, *self.indices])}
                before = [*self.steps("append"), *self.between()]
                return [
                    *before,
                    Step("open"),
                    *self.steps(random.choice(self.rewriters())),
                    *self.between(),
                    Step(name, work),
                ]
            case "old compactor":
                # Most other writes would make it lose.
                meanwhile = [*self.steps(random.choice(["append", "configure"])), *self.steps("create index")]
                return [*self.steps("append"), Step("open"), *meanwhile, Step(name)]
            case _:
                arguments = {}
        return [Step(name, arguments)]

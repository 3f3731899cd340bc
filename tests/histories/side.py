"""One of the two tables of a history, and how lancepack is run on it."""

import subprocess
from collections import defaultdict

import lance
import pyarrow as pa

from support import BINARY

from .columns import INDEXED
from .compare import Disagreement
from .order import Keys
from .values import Values

# The id of a row that a purge or an erasure must remove. No other value has its bytes.
SECRET = 0x7A71_786A_5F6B_7677


def _has_old_blobs_in_a_list(field, is_in_list=False):
    is_in_list |= not pa.types.is_struct(field.type) and field.type.num_fields > 0
    children = map(field.type.field, range(field.type.num_fields))
    is_blob = b"lance-encoding:blob" in (field.metadata or {})
    return (is_blob and is_in_list) or any(_has_old_blobs_in_a_list(child, is_in_list) for child in children)


class Side:
    """One of the two tables, with the tables that it was cloned from."""

    def __init__(self, directory, history):
        self.directory = directory
        self.history = history
        self.paths = [directory / "0.lance"]
        # The columns as they were drawn. A table's own schema describes blobs differently.
        self.columns = list(history.columns)
        self.declares_with_lancepack = False
        self.next_id = 0
        self.step_of_version = [-1]
        self.tags = []
        self.stale_version = None
        self.results = []
        # The conditions of the deletes that came between the commits of our last step, or of its own erasure.
        self.deleted_by_rivals = []
        # The ids that each tag has lost, by its number.
        self.erased_from_tags = defaultdict(list)
        self.last_code = 0

    @property
    def path(self):
        return self.paths[-1]

    def exists(self):
        return self.path.exists()

    def where(self, path=None):
        """The arguments with which pylance finds the table, or the one at `path` that it was cloned from."""
        return {"uri": path or self.path}

    def open(self, **options):
        return lance.dataset(**self.where(), **options)

    def table(self, ids, fields, seed):
        history = self.history
        values = Values(seed, history.version, history.nulls, history.long_values)
        arrays = [pa.array(ids, pa.int64()), *(values.column(field, len(ids)) for field in fields)]
        return pa.table(arrays, schema=pa.schema([("id", pa.int64()), *fields]))

    def drawn_column(self, number):
        """The position of one of the columns that no index is built on."""
        positions = [at for at, column in enumerate(self.columns) if column.name not in INDEXED]
        return positions[number % len(positions)]

    def lancepack(self, *args, may_refuse=()):
        """What the command printed, or None after one of the expected refusals, given as (exit code, words)."""
        args = [arg.of(self.open().schema) if isinstance(arg, Keys) else arg for arg in args]
        command = [BINARY, *map(str, args), "--json", "--no-fsync"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        self.last_code = done.returncode
        if done.returncode == 0:
            return done.stdout
        if "--memory-limit" in args and "needs a limit of" in done.stdout:
            at = args.index("--memory-limit")
            return self.lancepack(*args[:at], *args[at + 2 :], may_refuse=may_refuse)
        # Only 2.0 can hold the old kind of blob inside a list, and it cannot hold a null struct. So nothing holds both.
        if "null structs" in done.stdout and any(map(_has_old_blobs_in_a_list, self.columns)):
            return None
        if any(done.returncode == code and words in done.stdout for code, words in may_refuse):
            return None
        raise Disagreement(f"lancepack {args[0]} exits with {done.returncode}: {done.stdout or done.stderr}")

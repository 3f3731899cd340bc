"""What each step of a history does. A new operation needs a function here, and a place in `draw`."""

import datetime
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict

import features
import lance
import pyarrow as pa

from support import BINARY, CONFLICT, FAILURE, UNSUPPORTED, USAGE, files, manifest

from .columns import INDEXED
from .compare import INDICES, Disagreement, unindexed_rows
from .order import Keys
from .values import Values

# The id of a row that a purge or an erasure must remove. No other value has its bytes.
SECRET = 0x7A71_786A_5F6B_7677
# Steps that change rows, columns or indices, and are applied to both tables.
WRITES = {}
# pylance's own maintenance, and ours. Both are applied to the maintained table alone.
THEIRS = {}
OURS = {}


def step(kind):
    def register(function):
        kind[function.__name__.replace("_", " ")] = function
        return function

    return register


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


@step(WRITES)
def append(side, rows, files, seed):
    table = side.table(range(side.next_id, side.next_id + rows), side.columns, seed)
    history = side.history
    new = {"data_storage_version": history.version, "enable_stable_row_ids": history.stable_row_ids}
    options = {"mode": "append"} if side.exists() else new
    lance.write_dataset(table, max_rows_per_file=-(-rows // files), **side.where(), **options)
    side.next_id += rows


@step(WRITES)
def delete(side, where):
    side.open().delete(where)


@step(WRITES)
def add_and_delete_a_secret(side):
    side.open().insert(side.table([SECRET], side.columns, 0))
    side.open().delete(f"id = {SECRET}")


@step(WRITES)
def update(side, where, column):
    field = side.columns[column % len(side.columns)]
    value = {"lot": "id % 5", "text": "'alpha hotel'"}.get(field.name, field.name)
    side.open().update({field.name: value}, where=where)


@step(WRITES)
def upsert(side, every, seed):
    # Several new rows would get their row ids in the order of a join, which differs from run to run.
    live = sorted(side.open().to_table(columns=["id"])["id"].to_pylist())
    table = side.table([*live[seed % every :: every], side.next_id], side.columns, seed)
    side.open().merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(table)
    side.next_id += 1


@step(WRITES)
def update_column(side, every, seed):
    table = side.table(range(seed % every, side.next_id, every), [side.columns[seed % len(side.columns)]], seed)
    side.open().merge_insert("id").when_matched_update_all().execute(table)


@step(WRITES)
def update_indexed(side, column, last, seed):
    """Changes the newest rows alone, so that a segment keeps its other fragments."""
    # pylance rewrites the column in place only if the key has an index.
    if "key" not in [index.name for index in side.open().describe_indices()]:
        side.open().create_scalar_index("id", "BTREE", name="key")
    table = side.table(range(max(0, side.next_id - last), side.next_id), [INDEXED[column]], seed)
    side.open().merge_insert("id").when_matched_update_all().execute(table)


def _add_values(side, field, seed):
    """Values go by id, since the two tables hold their rows in different orders."""
    values = side.table(range(side.next_id), [field], seed).drop_columns("id").to_batches()[0]
    function = lance.batch_udf(output_schema=values.schema)(lambda batch: values.take(batch["id"]))
    side.open().add_columns(function, read_columns=["id"])


@step(WRITES)
def add_column(side, field, empty, seed):
    field = field.with_nullable(True)
    if empty:
        side.open().add_columns(field)
    else:
        _add_values(side, field, seed)
    side.columns.append(field)


def _plain_structs(side):
    return [at for at, column in enumerate(side.columns) if pa.types.is_struct(column.type) and not column.metadata]


@step(WRITES)
def add_member(side, field, seed):
    """Gives a struct a child in a data file of its own."""
    structs = _plain_structs(side)
    at = structs[seed % len(structs)]
    column = side.columns[at]
    field = field.with_nullable(True)
    _add_values(side, column.with_type(pa.struct([field])), seed)
    side.columns[at] = column.with_type(pa.struct([*column.type, field]))


@step(WRITES)
def drop_column(side, column):
    at = side.drawn_column(column)
    field = side.columns[at]
    if at in _plain_structs(side) and field.type.num_fields > 1:
        side.open().drop_columns([f"{field.name}.{field.type[0].name}"])
        side.columns[at] = field.with_type(pa.struct(list(field.type)[1:]))
    else:
        side.open().drop_columns([field.name])
        del side.columns[at]


@step(WRITES)
def rename_column(side, column):
    at = side.drawn_column(column)
    name = side.columns[at].name
    side.open().alter_columns({"path": name, "name": f"{name}x"})
    side.columns[at] = side.columns[at].with_name(f"{name}x")


@step(WRITES)
def cast(side, column):
    at = side.drawn_column(column)
    field = side.columns[at]
    wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary(), pa.float32(): pa.float64()}
    kind = pa.int64() if pa.types.is_signed_integer(field.type) else wider[field.type]
    side.open().alter_columns({"path": field.name, "data_type": kind})
    side.columns[at] = field.with_type(kind)


@step(WRITES)
def create_index(side, kind, train=True, options=None):
    """With `options`, lancepack creates the maintained table's index."""
    index = INDICES[kind]
    if options is None or not side.declares_with_lancepack:
        return index.create(side.open(), train=train)
    typed = {key: json.dumps(value).strip('"') for key, value in (index.options | {"train": train}).items()}
    params = [f"--param={key}={value}" for key, value in typed.items()]
    named = ["--name", index.name, "--replace"]
    side.lancepack("create-index", side.path, index.path, index.index_type, *named, *params, *options)


@step(WRITES)
def drop_index(side, kind):
    if side.declares_with_lancepack:
        side.lancepack("drop-index", side.path, kind)
    else:
        side.open().drop_index(kind)


@step(WRITES)
def configure(side, settings):
    side.open().update_config(settings)


@step(WRITES)
def append_with_metadata(side, rows, seed):
    features.append_with_metadata(side.open(), side.table(range(side.next_id, side.next_id + rows), side.columns, seed))
    side.next_id += rows


@step(WRITES)
def delete_by_named_files(side, where):
    features.delete_by_named_files(side.open(), where)


@step(WRITES)
def start_a_memwal(side):
    side.open().initialize_mem_wal(unsharded=True)


@step(WRITES)
def change_compression(side, column, settings):
    at = column % len(side.columns)
    field = side.columns[at]
    side.open().update_field_metadata({field.name: settings})
    side.columns[at] = field.with_metadata((field.metadata or {}) | {key.encode(): settings[key] for key in settings})


@step(WRITES)
def tag(side):
    dataset = side.open()
    dataset.tags.create(f"t{len(side.tags)}", dataset.version)
    side.tags.append((side.path, list(side.columns)))


@step(WRITES)
def restore(side):
    side.open(version=f"t{len(side.tags) - 1}").restore()
    side.columns = list(side.tags[-1][1])


@step(WRITES)
def clone(side, prefix):
    """The history goes on in a shallow clone."""
    source = lance.dataset(f"{prefix}{side.path}")
    path = side.directory / f"{len(side.paths)}.lance"
    source.shallow_clone(str(path), source.version)
    side.paths.append(path)
    side.stale_version = None
    side.results = []


@step(THEIRS)
def optimize_indices(side, merge):
    side.open().optimize.optimize_indices(**({} if merge is None else {"num_indices_to_merge": merge}))


@step(THEIRS)
def pylance_compact(side, defer, rows):
    defer = defer and not side.history.stable_row_ids
    try:
        side.open().optimize.compact_files(target_rows_per_fragment=rows, defer_index_remap=defer)
    except OSError as error:
        if not any(refusal in str(error) for refusal in ("Not supported", "storage versions cannot be mixed")):
            raise


@step(THEIRS)
def pylance_cleanup(side):
    side.open().cleanup_old_versions(datetime.timedelta(0), error_if_tagged_old_versions=False)
    side.stale_version = None


@step(THEIRS)
def open(side):
    side.stale_version = side.open().version


@step(THEIRS)
def stale_indexer(side, merge, kind):
    """An indexer that began at the last `open` commits now. It may lose, but must not land on top of a remap."""
    if side.stale_version is None:
        return
    dataset = side.open(version=side.stale_version)
    try:
        if kind:
            INDICES[kind].create(dataset)
        else:
            dataset.optimize.optimize_indices(**({} if merge is None else {"num_indices_to_merge": merge}))
    except (OSError, RuntimeError) as error:
        if "conflict" not in str(error).lower() and "incompatible" not in str(error).lower():
            raise


@step(THEIRS)
def old_compactor(side):
    """An earlier release, which began at the last `open`, compacts and defers the remap. It may refuse or lose."""
    if side.stale_version is None or side.history.stable_row_ids:
        return
    script = "import lance, sys; table = lance.dataset(sys.argv[1], int(sys.argv[2]))\n"
    script += "print(flush=True); table.optimize.compact_files(defer_index_remap=True)"
    environment = os.environ | {"PYTHONPATH": os.environ["LANCEPACK_OLD_PYLANCE"]}
    command = [sys.executable, "-c", script, side.path, str(side.stale_version)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "ImportError" not in done.stderr and "ModuleNotFoundError" not in done.stderr, done.stderr


# Config may ask for a file version that a legacy table cannot be compacted to.
BAD_CONFIG = (USAGE, "lance.compaction.data_storage_version")


@step(OURS)
def compact(side, options):
    is_done = side.lancepack("compact", side.path, *options, may_refuse=[BAD_CONFIG])
    if is_done and any(isinstance(option, Keys) for option in options):
        again = [option for option in options if option != "--force-rewrite"]
        tasks = json.loads(side.lancepack("compact", side.path, *again, "--dry-run"))["tasks"]
        if any("unsorted" in task["reasons"] for task in tasks):
            raise Disagreement(f"rows are left unsorted: {tasks}")


@step(OURS)
def index(side, options):
    _check_all_indexed(side, json.loads(side.lancepack("index", side.path, *options)))


@step(OURS)
def optimize(side, options):
    if report := side.lancepack("optimize", side.path, *options, may_refuse=[BAD_CONFIG]):
        _check_all_indexed(side, json.loads(report)["indexing"])


def _check_all_indexed(side, report):
    waiting = {index["name"] for index in report["skipped"] if index["cause"] == "too_few_vectors"}
    if left := {name: rows for name, rows in unindexed_rows(side.open()).items() if rows and name not in waiting}:
        raise Disagreement(f"rows are left unindexed: {left}; skipped: {report['skipped']}")


@step(OURS)
def migrate(side, version, options):
    refusal = (UNSUPPORTED, "cannot hold column")
    side.lancepack("migrate", side.path, "--data-storage-version", version, *options, may_refuse=[refusal])


@step(OURS)
def plan(side, options):
    folder = side.directory.parent / f"tasks-{len(os.listdir(side.directory.parent))}"
    planned = side.lancepack("plan", side.path, *options, "--out", folder, may_refuse=[BAD_CONFIG])
    tasks = json.loads(planned)["task_files"] if planned else []
    for task in tasks:
        side.lancepack("run", task, "--out", f"{task}.result")
    side.results = [f"{task}.result" for task in tasks]


@step(OURS)
def commit(side):
    results = side.results
    side.results = []
    if results:
        side.lancepack("commit", side.path, *results, may_refuse=[(CONFLICT, "")])


@step(OURS)
def cleanup(side):
    side.lancepack("cleanup", side.path, "--older-than", "0s")
    side.stale_version = None


@step(OURS)
def clean_sources(side):
    """Leaves the tables that were cloned with no use for the files that their clones read."""
    for source in side.paths[:-1]:
        side.lancepack("compact", source, "--force-rewrite", may_refuse=[BAD_CONFIG])
        side.lancepack("cleanup", source, "--older-than", "0s")


@step(OURS)
def maintain(side, options):
    """Compacts and cleans the tables that were cloned, too."""
    # A table that was cloned may lack a key that its clone has.
    refusals = [(1, BAD_CONFIG[1])] + [(1, "rows cannot be ordered by")] * (len(side.paths) > 1)
    side.lancepack("maintain", side.directory, "--older-than", "0s", *options, may_refuse=refusals)
    side.stale_version = None


@step(OURS)
def purge(side):
    """A tag, or the table that this one was cloned from, may keep rows. The work is done even so."""
    refusals = [(FAILURE, '"kept_by"'), (UNSUPPORTED, "purging this table"), BAD_CONFIG]
    is_complete = side.lancepack("purge", side.path, may_refuse=refusals)
    side.stale_version = None
    if is_complete:
        _check_secret_is_gone(side)


@step(OURS)
def erase(side, every, seed):
    """The table that this one was cloned from may keep the rows. They leave this table and its tags even so."""
    ids = list(range(seed % every, side.next_id, every))[:200]
    values = ",".join(map(str, [SECRET, *ids]))
    refusals = [(FAILURE, '"kept_by"'), (UNSUPPORTED, "erasing")]
    is_complete = side.lancepack("erase", side.path, "--key", "id", "--values", values, may_refuse=refusals)
    side.stale_version = None
    if ids and side.last_code != UNSUPPORTED:
        # The sum keeps pylance from using an index, with which a delete fails now and then.
        side.deleted_by_rivals.append(f"id + 0 IN ({values})")
        tags = [number for number, (path, _) in enumerate(side.tags) if path == side.path]
        for number in tags:
            side.erased_from_tags[number] += ids
    if is_complete:
        _check_secret_is_gone(side)


def _check_secret_is_gone(side):
    traces = [SECRET.to_bytes(8, "little"), str(SECRET).encode()]
    for file in files(side.path):
        if any(trace in file.read_bytes() for trace in traces):
            raise Disagreement(f"the work is complete, and {file} has a deleted value")


@step(OURS)
def repair_a_power_cut(side):
    """One writer dies before its manifest. The next loses its manifest and its transaction, so neither may count."""
    versions, transactions = side.path / "_versions", side.path / "_transactions"
    before = set(files(side.path))
    kept = shutil.copytree(versions, side.directory.parent / "versions")
    side.open().delete("true")
    shutil.rmtree(versions)
    kept.rename(versions)
    # The times of files are coarse, and they are what tells the two writers apart.
    time.sleep(0.02)
    others = set(files(transactions))
    try:
        side.open().insert(side.table([SECRET + 1], side.columns, 0))
    # pylance cannot write every schema in every file version.
    except (OSError, ValueError):
        pass
    else:
        (transaction,) = set(files(transactions)) - others
        transaction.unlink()
        os.truncate(manifest(side.path), 0)
        side.lancepack("repair", side.path, "--accept-data-loss")
    # What they left would hold later cleanups up.
    for file in set(files(side.path)) - before:
        if file.parent != versions:
            file.unlink()


@step(OURS)
def repair(side, seed):
    """Cuts off one file, and repairs the table if that loses nothing."""
    dataset = side.open()
    data = [f"data/{file.path}" for fragment in dataset.get_fragments() for file in fragment.data_files()]
    indices = [f"_indices/{segment.uuid}/*" for index in dataset.describe_indices() for segment in index.segments]
    patterns = [data, indices, [f"_versions/{2**64 - 1 - dataset.version}.manifest"]][seed % 3]
    found = [file for pattern in patterns for file in sorted(side.path.glob(pattern))]
    if not found:
        return
    file = found[seed // 3 % len(found)]
    whole, written = file.read_bytes(), file.stat().st_mtime
    os.truncate(file, len(whole) // 2 * (seed % 2))
    # It does not wait to see whether a file that is so old still grows.
    os.utime(file, (written, written - 2))
    refusals = [(FAILURE, words) for words in ("--accept-data-loss", "no version of")]
    # A tag may need the same file, and its version cannot be changed.
    is_done = side.lancepack("repair", side.path, may_refuse=[*refusals, (FAILURE, '"remaining":["the tag')])
    if is_done:
        side.lancepack("verify", side.path, "--deep")
    # A version that is restored later may need the file.
    if not is_done or file.suffix != ".manifest":
        file.write_bytes(whole)

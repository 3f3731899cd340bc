"""The steps that change rows, columns or indices."""

import json

import features
import lance
import pyarrow as pa

from ..columns import INDEXED
from ..compare import INDICES
from ..side import SECRET
from .kinds import WRITES, step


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

"""Chooses keys to sort by, and checks the order that a table's file names claim."""

import re
from collections import defaultdict
from dataclasses import dataclass
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .compare import Disagreement, plain

SORTED_FILE = re.compile(r"\w+-s(\w+)-(\d+)-(\d+)\.lance")


@dataclass(frozen=True)
class Keys:
    """Stands for some of the columns that a table has by the time that the step runs."""

    seed: int
    have_directions: bool

    def of(self, schema):
        random = Random(self.seed)
        paths = list(_orderable(schema))
        chosen = random.sample(paths, min(len(paths), random.randint(1, 3)))
        return ", ".join(path + " DESC" * (self.have_directions and random.random() < 0.4) for path in chosen)


def _orderable(fields):
    for field in fields:
        if b"lance-encoding:blob" in (field.metadata or {}) or isinstance(field.type, pa.BaseExtensionType):
            continue
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{path}" for path in _orderable(field.type))
        elif field.type.num_fields == 0 and b"ARROW:extension:name" not in (field.metadata or {}):
            yield field.name


def _paths_by_id(fields, above=()):
    for field in fields:
        yield field.id(), (*above, field)
        yield from _paths_by_id(field.children(), (*above, field))


def _values(fragment, path):
    top, *below = (field.name() for field in path)
    column = fragment.scanner(columns=[top], blob_handling="all_binary").to_table()[top]
    column = pc.struct_field(column, below) if below else column
    column = column.cast(plain(column.type))
    return column.cast(pa.float32()) if column.type == pa.float16() else column


def check_order(dataset):
    """Each sorted run is in order, but for fragments whose keys were written again or dropped."""
    paths = dict(_paths_by_id(dataset.lance_schema.fields()))
    runs = defaultdict(list)
    for fragment in dataset.get_fragments():
        first, *others = fragment.data_files()
        if not (name := SORTED_FILE.fullmatch(first.path)):
            continue
        keys = [paths.get(int(key.removesuffix("d"))) for key in name[1].split("_")]
        elsewhere = {id for file in others for id in file.fields}
        if all(path and not elsewhere & {field.id() for field in path} for path in keys):
            values = pa.table({str(position): _values(fragment, path) for position, path in enumerate(keys)})
            runs[name[1], name[2]].append((int(name[3]), values))
    for (order, run), parts in runs.items():
        table = pa.concat_tables(values for _, values in sorted(parts, key=lambda part: part[0]))
        directions = ["descending" if key.endswith("d") else "ascending" for key in order.split("_")]
        positions = pc.sort_indices(table, list(zip(table.column_names, directions, strict=True)))
        if not np.array_equal(positions, np.arange(len(table))):
            raise Disagreement(f"run {run} is not in the order {order}: {table.slice(0, 20).to_pydict()}")

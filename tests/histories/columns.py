"""Draws columns from the types that Lance stores."""

import lance
import pyarrow as pa

from support import PLACE

NUMBERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64()]
NUMBERS += [pa.float16(), pa.float32(), pa.float64()]
TIMES = [pa.date32(), pa.time32("s"), pa.time64("us"), pa.timestamp("us", "UTC"), pa.timestamp("s"), pa.duration("ms")]
STRINGS = [pa.string(), pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]
ODDITIES = [pa.bool_(), pa.bool_(), pa.decimal128(20, 2), pa.decimal256(40, 4), pa.binary(16), pa.binary(3), pa.null()]
HINTS = [{"lance-encoding:compression": scheme} for scheme in ("zstd", "zstd", "lz4", "fsst", "none")]
HINTS += [{"lance-encoding:structural-encoding": layout} for layout in ("fullzip", "miniblock")]

LEAVES = ["number", "time", "string", "oddity", "vector", "dictionary", "json", "blob"]
CONTAINERS = ["struct", "packed struct", "list", "list of fixed size", "map"]
# The oldest file version that has each kind, where that is not the first.
SINCE = {"json": "2.0", "packed struct": "2.0", "list of fixed size": "2.2", "map": "2.2"}
VERSIONS = ["legacy", "2.0", "2.1", "2.2"]

# The columns that indices are built on. `values` knows them by name.
INDEXED = {
    "lot": pa.field("lot", pa.int32()),
    "text": pa.field("text", pa.string()),
    "label": pa.field("label", pa.dictionary(pa.int32(), pa.string())),
    "tags": pa.field("tags", pa.list_(pa.string())),
    "vector": pa.field("vector", pa.list_(pa.float32(), 16)),
    "at": PLACE,
    "doc": pa.field("doc", pa.json_()),
    "parts": pa.field("parts", pa.list_(pa.struct([("body", pa.string()), ("letters", pa.int32())]))),
    "title": pa.field("title", pa.string()),
}


def kinds_in(version, kinds):
    return [kind for kind in kinds if VERSIONS.index(version) >= VERSIONS.index(SINCE.get(kind, "legacy"))]


def draw_field(random, name, kinds, version, hints=False, depth=0, kind=None):
    """A field made only of `kinds`, which must include a leaf. `kind` fixes its outermost one."""
    if kind is None:
        containers = [kind for kind in kinds if kind in CONTAINERS]
        is_container = depth == 0 and containers and random.random() < 0.5
        kind = random.choice(containers if is_container else [kind for kind in kinds if kind in LEAVES or depth < 3])

    def child(name):
        return draw_field(random, name, kinds, version, hints, depth + 1)

    def struct():
        return pa.struct([child(name) for name in "abc"[: random.randint(1, 3)]])

    match kind:
        case "struct":
            return pa.field(name, struct())
        case "packed struct":
            types = NUMBERS + STRINGS * (version == "2.2")
            members = [(name, random.choice(types)) for name in "abc"[: random.randint(1, 3)]]
            return pa.field(name, pa.struct(members), metadata={"packed": "true"})
        case "list":
            return pa.field(name, random.choice([pa.list_, pa.list_, pa.large_list])(child("item")))
        case "list of fixed size":
            return pa.field(name, pa.list_(struct(), random.choice([1, 2, 5])))
        case "map":
            return pa.field(name, pa.map_(pa.string(), child("value")))
        case "blob" if version == "2.2":
            return lance.blob_field(name)
        case "blob":
            return pa.field(name, pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    # pylance cannot read these back from inside a list in a legacy file, nor a required field under a null struct.
    metadata = random.choice(HINTS) if hints and version != "legacy" and random.random() < 0.7 else None
    is_required = depth == 0 and kind != "oddity" and random.random() < 0.15
    return pa.field(name, _leaf_type(random, kind), nullable=not is_required, metadata=metadata)


def _leaf_type(random, kind):
    match kind:
        case "vector":
            item = random.choice([pa.float32(), pa.float32(), pa.float16(), pa.float64(), pa.uint8()])
            return pa.list_(item, random.choice([1, 3, 8, 96, 700]))
        case "dictionary":
            key = random.choice([pa.int8(), pa.int8(), pa.uint8(), pa.int16(), pa.int32()])
            return pa.dictionary(key, random.choice([pa.string(), pa.string(), pa.large_string(), pa.int64()]))
        case "json":
            return pa.json_()
    return random.choice({"number": NUMBERS, "time": TIMES, "string": STRINGS, "oddity": ODDITIES}[kind])


def describe(field):
    """A field on one line, with the metadata that decides how it is stored."""
    kind = field.type
    if pa.types.is_struct(kind):
        text = "struct<" + ", ".join(map(describe, kind)) + ">"
    elif pa.types.is_map(kind):
        text = f"map<{describe(kind.item_field)}>"
    elif kind.num_fields == 1:
        size = f"[{kind.list_size}]" if pa.types.is_fixed_size_list(kind) else ""
        text = f"{str(kind).partition('<')[0]}<{describe(kind.value_field)}>{size}"
    else:
        text = str(kind)
    notes = "".join(f" {key.decode()}={value.decode()}" for key, value in (field.metadata or {}).items())
    return f"{field.name}: {text}{'' if field.nullable else ' not null'}{notes}"

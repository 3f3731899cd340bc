"""Lists what the installed pylance has and lancepack does not know. `cargo xtask upstream` installs one first.

Each is found by asking both programs, so that there is no second list of what we know to keep up.
"""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

os.environ.setdefault("LANCE_LOG", "error")

import lance
import pyarrow as pa
from histories.columns import INDEXED
from histories.compare import INDICES
from histories.values import Values

from support import BINARY, ROOT, as_json, manifest

# Lance's own bookkeeping has details as an index has.
SYSTEM_INDICES = {"FragmentReuse", "MemWal"}
# Where pylance's name for a transaction is not the format's.
TRANSACTION_NAMES = {"UpdateMemWalState": "UpdateMemWal"}


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def set_flag(file, bit):
    """Gives a manifest that one feature flag, for readers and for writers. Of a repeated field the last counts."""
    stored = file.read_bytes()
    (start,) = struct.unpack("<q", stored[-16:-8])
    message = stored[start + 4 : -16] + b"".join(bytes([field << 3]) + varint(1 << bit) for field in (9, 10))
    file.write_bytes(stored[:start] + struct.pack("<I", len(message)) + message + stored[-16:])


def lancepack(*args):
    """What the command printed, whether or not it failed."""
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True)
    return done.stdout + done.stderr


def pylance_opens(path):
    try:
        lance.dataset(path)
    except (OSError, ValueError) as error:
        # Any other complaint is about the table, which lacks what its flag promises.
        return "Please upgrade" not in str(error)
    return True


def feature_flags(folder):
    for bit in range(64):
        lance.write_dataset(pa.table({"id": [1]}), path := folder / f"flag-{bit}")
        set_flag(manifest(path), bit)
        if (refusal := re.search(r"feature flag (\d+ \(.*?\))", lancepack("compact", path))) and pylance_opens(path):
            yield refusal[1]


def index_types(folder):
    package = Path(lance.__file__).parent
    native = next(package.glob("lance.*so")).read_bytes()
    details = {name.decode() for name in re.findall(rb"/lance\.[a-z.]+\.(\w+?)IndexDetails", native)}
    vectors = set(re.findall(r'"(IVF_\w+)"', (package / "dataset.py").read_text()))
    lance.write_dataset(pa.table({"id": [1]}), path := folder / "types")
    for name in sorted(details - SYSTEM_INDICES - {"Vector"} | vectors):
        if "no type of index" in lancepack("create-index", path, "id", name):
            yield name


def index_versions(folder):
    values = Values(0, "2.2", nulls=False, long_values=False)
    table = pa.table([values.column(field, 600) for field in INDEXED.values()], schema=pa.schema(INDEXED.values()))
    for is_stable in (False, True):
        ds = lance.write_dataset(table, path := folder / "versions", enable_stable_row_ids=is_stable)
        for index in INDICES.values():
            index.create(ds)
        versions = {index.name: index.segments[0].index_version for index in ds.describe_indices()}
        for index in as_json("inspect", path)["indices"]:
            if not index["remappable"]:
                yield f"{index['name']} {versions[index['name']]}"
        shutil.rmtree(path)


def transaction_kinds(folder):
    source = (ROOT / "crates/lancepack-table/src/manifest/proto.rs").read_text()
    known = re.findall(r"^    \d+ => (\w+)\(", source.partition("\ntransaction! {")[2], re.M)
    names = (kind.__name__ for kind in lance.LanceOperation.BaseOperation.__subclasses__())
    return (name for name in names if TRANSACTION_NAMES.get(name, name) not in known)


def unknown():
    with tempfile.TemporaryDirectory() as folder:
        kinds = (feature_flags, index_types, index_versions, transaction_kinds)
        return {kind.__name__.replace("_", " "): list(dict.fromkeys(kind(Path(folder)))) for kind in kinds}


if __name__ == "__main__":
    print(f"What pylance {lance.__version__} has and lancepack does not know:")
    for kind, names in unknown().items():
        print(f"  {kind}: {', '.join(names) or 'none'}")

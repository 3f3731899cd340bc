"""Lists what programs can rely on outside Rust: Python's names and arguments, flags, exit codes and JSON keys.

`python -m released.surface > released/surface.txt` records a release, given its binary and its package.
"""

import dataclasses
import inspect
import json
import re
import subprocess
import tempfile
from pathlib import Path

import lance
import lancepack

from support import BINARY, command, fragmented


def signature_facts(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"python {name} takes {parameter.name} at position {position}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"python {name} takes {parameter.name} by name"
        if parameter.default is not parameter.empty:
            yield f"python {name} defaults {parameter.name} to {parameter.default!r}"


def python_facts():
    public = {name: getattr(lancepack, name) for name in lancepack.__all__}
    for name, value in public.items():
        yield f"python has {name}"
        if inspect.isfunction(value):
            yield from signature_facts(name, value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-2])
        elif inspect.isclass(value):
            fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            members = [*fields, *value.__annotations__, *vars(value)]
            yield from (f"python has {name}.{member}" for member in members if not member.startswith("_"))


def flag_facts():
    for name in re.findall(r"^  ([a-z]+)  ", command("--help"), re.MULTILINE):
        flags = [] if name == "help" else re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)( <)?", command(name, "-h"), re.M)
        yield from (f"command {name} has {flag}{' with a value' * bool(value)}" for flag, value in flags)


def key_facts(prefix, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from key_facts(f"{prefix}.{key}", member)
    elif isinstance(value, list) and value:
        yield from (fact for member in value for fact in key_facts(f"{prefix}[]", member))
    else:
        yield f"json {prefix} is {type(value).__name__}"


def run_facts(directory):
    def run(label, *args):
        done = subprocess.run([BINARY, *map(str, args), "--json"], capture_output=True, text=True, cwd=directory)
        yield f"exit code of {label} is {done.returncode}"
        reply = json.loads(done.stdout or "{}")
        yield from key_facts(label, reply)
        if "kind" in reply:
            yield f"error kind of {label} is {reply['kind']}"

    path = directory / "table.lance"
    fragmented(path, data_storage_version="2.1").create_scalar_index("lot", "BTREE")
    yield from run("inspect", "inspect", path)
    yield from run("take", "take", path, "--offsets", 0, "--columns", "id")
    yield from run("take-to-file", "take", path, "--offsets", 0, "--out", "rows.arrow")
    yield from run("dry-run", "compact", path, "--dry-run")
    yield from run("plan", "plan", path, "--out", "tasks")
    for result in ("first", "second"):
        yield from run("run", "run", "tasks/00000.task.json", "--out", result)
    yield from run("commit", "commit", path, "first")
    yield from run("conflict", "commit", path, "second")
    yield from run("compact", "compact", path, "--force-rewrite")
    yield from run("migrate", "migrate", path, "--data-storage-version", "2.2")
    yield from run("unsupported", "migrate", path, "--data-storage-version", "legacy")
    yield from run("too-little-memory", "compact", path, "--memory-limit", "1MiB")
    yield from run("cleanup", "cleanup", path, "--retain-versions", 3)
    yield from run("maintain", "maintain", directory, "--force-rewrite", "--older-than", "0s")
    yield from run("verify", "verify", path)
    (path / "data" / lance.dataset(path).get_fragments()[0].data_files()[0].path).unlink()
    yield from run("damage", "verify", path)
    yield from run("no-table", "inspect", "nothing.lance")
    yield from run("bad-flag", "compact", "--nonsense")
    yield from run("completions", "completions", "bash")


def facts(directory):
    return {*python_facts(), *flag_facts(), *run_facts(directory)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print("\n".join(sorted(facts(Path(directory)))))

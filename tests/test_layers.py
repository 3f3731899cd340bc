"""No two Rust files, and no two folders, import each other, directly or through others. So each can be read after
those that it uses."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

CRATES = sorted((Path(__file__).parent.parent / "crates").iterdir())


def flatten(tree):
    """The paths that a `use` tree such as `a::{b, c::{d, e}}` names."""
    while inner := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        members = ", ".join(inner[1] + member.strip() for member in inner[2].split(",") if member.strip())
        tree = tree[: inner.start()] + members + tree[inner.end() :]
    return [path.split(" as ")[0].strip().removesuffix("::self").split("::") for path in tree.split(",")]


class Crate:
    def __init__(self, directory):
        self.imports = {}
        self.reexports = {}
        for file in (directory / "src").rglob("*.rs"):
            parts = file.relative_to(directory / "src").with_suffix("").parts
            module = tuple(part for part in parts if part not in ("lib", "mod"))
            code = re.sub(r"//.*", "", file.read_text().partition("#[cfg(test)]\nmod tests")[0])
            uses = re.findall(r"^ *(pub\S* )?use ([^;]*);", code, re.MULTILINE)
            inline = re.findall(r"(?<![:\w])[a-z_]+(?:::\w+)+", re.sub(r"\buse [^;]*;", "", code))
            self.reexports[module] = {path[-1]: path for public, tree in uses if public for path in flatten(tree)}
            self.imports[module] = [path for public, tree in uses if not public for path in flatten(tree)]
            # A path in the code may start with the name of a module that was imported.
            imported = {path[-1]: path for path in self.imports[module]}
            for first, *rest in (path.split("::") for path in inline):
                self.imports[module].append([*imported.get(first, [first]), *rest])

    def defining_module(self, module, path):
        """The module that defines what `path` means in `module`, or None if another crate does."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.imports:
            return None
        for name in path:
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.imports:
                module = (*module, name)
            elif name in self.reexports[module]:
                return self.defining_module(module, self.reexports[module][name])
            else:
                break
        return module

    def graph(self):
        return {
            module: {self.defining_module(module, path) for path in paths} - {module, None}
            for module, paths in self.imports.items()
        }


def at_depth(graph, depth):
    """The graph with each folder at `depth` as one node. A folder's own `mod.rs` counts as a part of the folder."""
    folders = {}
    for module, imported in graph.items():
        folders.setdefault(module[:depth], set()).update({other[:depth] for other in imported} - {module[:depth]})
    return folders


@pytest.mark.parametrize("depth", [1, 2, 9], ids=["folders", "subfolders", "files"])
@pytest.mark.parametrize("directory", CRATES, ids=lambda directory: directory.name)
def test_imports_form_no_circle(directory, depth):
    graph = at_depth(Crate(directory).graph(), depth)
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_a_circle_of_folders_is_seen_where_no_files_form_one():
    graph = {("a", "x"): {("b", "x")}, ("b", "x"): set(), ("b", "y"): {("a", "y")}, ("a", "y"): set()}
    TopologicalSorter(graph).prepare()
    with pytest.raises(CycleError):
        TopologicalSorter(at_depth(graph, 1)).prepare()


def test_one_file_knows_where_manifests_are():
    sources = [file for directory in CRATES for file in (directory / "src").rglob("*.rs")]
    code = {file: file.read_text().partition("#[cfg(test)]\nmod tests")[0] for file in sources}
    assert [file.name for file, text in code.items() if re.search(r'["/]_versions\b', text)] == ["directory.rs"]

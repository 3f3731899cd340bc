"""Turns rustdoc's JSON of a release into a Rust program that uses every public item with its exact types.

    python tests/released/rust_api.py target/doc/lancepack_table.json > crates/lancepack-cli/tests/released_api/table.rs

The program only has to compile. cargo-semver-checks cannot do this job, since it takes an item that has moved to
another crate and is re-exported for one that was removed.
"""

import json
import sys

# rustdoc names the module that defines a type, which is often a private one.
PUBLIC_PATHS = {
    "Arc": "std::sync::Arc",
    "ArrayRef": "lancepack::arrow::array::ArrayRef",
    "BTreeMap": "std::collections::BTreeMap",
    "BoxFuture": "futures::future::BoxFuture",
    "Bytes": "bytes::Bytes",
    "Display": "std::fmt::Display",
    "Duration": "std::time::Duration",
    "HashMap": "std::collections::HashMap",
    "HashSet": "std::collections::HashSet",
    "ObjectStore": "object_store::ObjectStore",
    "OsString": "std::ffi::OsString",
    "Range": "std::ops::Range",
    "RecordBatch": "lancepack::arrow::array::RecordBatch",
    "RoaringBitmap": "roaring::RoaringBitmap",
    "RoaringTreemap": "roaring::RoaringTreemap",
    "SystemTime": "std::time::SystemTime",
    "UInt64Array": "lancepack::arrow::array::UInt64Array",
    "Uuid": "uuid::Uuid",
    "AddAssign": "std::ops::AddAssign",
    "Debug": "std::fmt::Debug",
    "Error": "std::error::Error",
    "FromStr": "std::str::FromStr",
    "Hash": "std::hash::Hash",
    "Serialize": "serde::Serialize",
}
UNCHECKED_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "ErrorCompat", "UnwindSafe", "RefUnwindSafe"}


class Recorder:
    def __init__(self, rustdoc):
        self.items = rustdoc["index"]
        self.paths = rustdoc["paths"]
        self.root = self.item(rustdoc["root"])
        self.crate = self.root["name"]
        self.owner = None
        self.lines = []

    def item(self, id):
        return self.items.get(str(id))

    def path(self, path):
        crate, *_, name = self.paths[str(path["id"])]["path"]
        if crate.startswith("lancepack"):
            name = f"{crate}::{name}"
        elif crate == "arrow_schema":
            name = f"lancepack::arrow::datatypes::{name}"
        elif name == "Deserialize":
            return "serde::de::DeserializeOwned"
        return PUBLIC_PATHS.get(name, name) + self.arguments(path.get("args"))

    def arguments(self, arguments):
        match arguments:
            case {"angle_bracketed": {"args": plain, "constraints": named}} if plain or named:
                texts = [self.type(arg["type"]) if "type" in arg else arg["lifetime"] for arg in plain]
                texts += [f"{each['name']} = {self.type(each['binding']['equality']['type'])}" for each in named]
                return f"<{', '.join(texts)}>"
            case {"parenthesized": {"inputs": inputs, "output": output}}:
                return f"({', '.join(map(self.type, inputs))}) -> {self.type(output)}"
        return ""

    def bounds(self, bounds):
        traits = [bound for bound in bounds if "use" not in bound and bound.get("outlives") != "'_"]
        return " + ".join(bound.get("outlives") or self.path(bound["trait_bound"]["trait"]) for bound in traits)

    def type(self, kind):
        match kind:
            case None:
                return "()"
            case {"generic": "Self"}:
                return self.owner
            case {"generic": name} | {"primitive": name}:
                return name
            case {"resolved_path": path}:
                return self.path(path)
            case {"borrowed_ref": {"lifetime": lifetime, "is_mutable": mutable, "type": inner}}:
                return f"&{lifetime or ''} {'mut ' * mutable}{self.type(inner)}"
            case {"slice": inner}:
                return f"[{self.type(inner)}]"
            case {"tuple": members}:
                return f"({', '.join(map(self.type, members))})"
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits}}:
                return "dyn " + " + ".join(self.path(each["trait"]) for each in traits)
        raise ValueError(f"cannot write the type {kind}")

    def parameters(self, function):
        inputs = function["sig"]["inputs"]
        return [f"p{position}: {self.type(kind)}" for position, (_, kind) in enumerate(inputs)]

    def function(self, item, path):
        function = item["inner"]["function"]
        generics = function["generics"]
        names = [each["name"] for each in generics["params"] if not each["name"].startswith("impl ")]
        clauses = [each["bound_predicate"] for each in generics["where_predicates"]]
        where = ", ".join(f"{self.type(each['type'])}: {self.bounds(each['bounds'])}" for each in clauses)
        parameters = self.parameters(function)
        is_async = function["header"]["is_async"]
        call = f"{path}({', '.join(f'p{n}' for n in range(len(parameters)))}){'.await' * is_async}"
        output = self.type(function["sig"]["output"])
        body = f"let _: {output} = {call};"
        if output.startswith("impl "):
            bounds = output.replace("&", "&'a")
            body = f"fn check<'a>(_: {bounds}) {{}} check({call});"
        name = path.partition("::")[2].replace("::", "_")
        head = f"fn {name}<{', '.join(names)}>({', '.join(parameters)})"
        if is_async:
            # Users spawn these futures, so they must stay `Send` wherever their arguments are.
            head += " -> impl Future" + " + Send" * ("impl " not in head)
            body = f"async move {{ {body} }}"
        self.lines.append(f"{head} {'where ' * bool(where)}{where} {{ {body} }}")

    def fields(self, ids):
        fields = filter(None, map(self.item, ids))
        return [(field["name"], self.type(field["inner"]["struct_field"])) for field in fields]

    def pattern(self, path, item, kind):
        """Takes a struct or a variant apart. One that users can build must not gain a field."""
        match kind:
            case {"plain": {"fields": ids}} | {"struct": {"fields": ids}} | {"tuple": ids}:
                fields = self.fields(ids)
            case _:
                ids = []
                fields = []
        is_closed = "non_exhaustive" not in item["attrs"] and len(fields) == len(ids)
        is_closed = is_closed and "'has_stripped_fields': True" not in str(kind)
        names = [f"{name}: p{name}" if name.isdigit() else name for name, _ in fields] + [".."] * (not is_closed)
        checks = [f"let _: {kind} = {'p' * name.isdigit()}{name};" for name, kind in fields]
        return f"{path} {{ {', '.join(names)} }}", " ".join(checks)

    def data_type(self, item, inner):
        self.owner = owner = f"{self.crate}::{item['name']}"
        if "variants" in inner:
            variants = map(self.item, inner["variants"])
            arms = [self.pattern(f"{owner}::{v['name']}", v, v["inner"]["variant"]["kind"]) for v in variants]
            arms += [("_", "")] * ("non_exhaustive" in item["attrs"])
            body = "match value { " + " ".join(f"{pattern} => {{ {checks} }}" for pattern, checks in arms) + " }"
        else:
            body = "let {} = value; {}".format(*self.pattern(owner, item, inner["kind"]))
        blocks = [self.item(id)["inner"]["impl"] for id in inner["impls"]]
        blocks = [block for block in blocks if not block["blanket_impl"] and not block["is_negative"]]
        traits = [b["trait"] for b in blocks if b["trait"] and self.type(b["for"]) == owner]
        traits = [self.path(each) for each in traits if each["path"].split("::")[-1] not in UNCHECKED_TRAITS]
        self.lines.append(f"fn {item['name']}(value: {owner}) where {owner}: {' + '.join(traits)} {{ {body} }}")
        for block in blocks:
            for method in filter(None, map(self.item, [] if block["trait"] else block["items"])):
                record = self.function if "function" in method["inner"] else self.constant
                record(method, f"{owner}::{method['name']}")

    def constant(self, item, path):
        self.lines.append(f"const _: {self.type(item['inner']['assoc_const']['type'])} = {path};")

    def trait(self, item, inner):
        self.owner = "Self"
        methods = []
        for method in map(self.item, inner["items"]):
            function = method["inner"]["function"]
            parameters = ", ".join(["&self", *self.parameters(function)[1:]])
            methods.append(f"fn {method['name']}({parameters}) -> {self.type(function['sig']['output'])} {{ todo!() }}")
        name = item["name"]
        self.lines.append(f"struct Own{name}; impl {self.crate}::{name} for Own{name} {{ {' '.join(methods)} }}")

    def record(self):
        names = []
        for item in map(self.item, self.root["inner"]["module"]["items"]):
            if use := item["inner"].get("use"):
                names.append(use["name"])
                item = self.item(use["id"])
            match item and item["inner"]:
                case {"struct": inner} | {"enum": inner}:
                    self.data_type(item, inner)
                case {"function": _}:
                    self.function(item, f"{self.crate}::{item['name']}")
                case {"trait": inner}:
                    self.trait(item, inner)
        head = f"//! Uses all that `{self.crate}` has released. `tests/released/rust_api.py` wrote this; never edit it."
        imports = [f"mod names {{ use {self.crate}::{{{', '.join(names)}}}; }}"] * bool(names)
        return "\n\n".join([head, *imports, *self.lines])


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(Recorder(json.load(file)).record())

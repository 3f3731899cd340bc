"""What pylance reads from a table, and whether two tables agree."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from lance.indices import IndexConfig
from lance.query import DocumentGranularity, MatchQuery, PhraseQuery

from support import IN_SQUARE

LINEAGE = ["_row_created_at_version", "_row_last_updated_at_version"]
NEIGHBOURS = 10
MOST_NEW_MISSES = 2


class Disagreement(AssertionError):
    pass


@dataclass(frozen=True)
class Index:
    path: str
    index_type: str
    options: dict
    queries: list

    @property
    def column(self):
        return self.path.partition(".")[0]

    @property
    def name(self):
        return f"{self.index_type}_of_{self.options.get('target_index_type', self.column)}"

    @property
    def is_graph(self):
        return "HNSW" in self.index_type

    def create(self, dataset, train=True):
        common = {"name": self.name, "replace": True, "train": train}
        if self.column == "vector":
            dataset.create_index(self.path, self.index_type, **common, **self.options)
        elif self.index_type == "INVERTED":
            dataset.create_scalar_index(self.path, self.index_type, **common, **self.options)
        else:
            config = IndexConfig(self.index_type.replace("_", "").lower(), self.options)
            dataset.create_scalar_index(self.path, config, **common)


def _filters(column, index_type, *conditions, **options):
    return Index(column, index_type, options, [{"filter": condition} for condition in conditions])


def _words(path, word, **options):
    granularity = {key: value for key, value in options.items() if key == "document_granularity"}
    return Index(path, "INVERTED", options, [{"full_text_query": MatchQuery(word, path, **granularity)}])


def _json(target, key, condition):
    values = {"n": "Int64", "s": "Utf8"}[key]
    return _filters("doc", "JSON", condition, target_index_type=target, path=key, target_data_type=values)


def _vector(index_type, **options):
    # Each table trains its own centroids, so the search is made exhaustive.
    search = {"column": "vector", "k": NEIGHBOURS, "nprobes": 64, "refine_factor": 5000}
    if "HNSW" in index_type:
        search |= {"refine_factor": 20, "ef": 400}
    queries = [{"nearest": {**search, "q": q}} for q in np.random.default_rng(0).standard_normal((2, 16))]
    return Index("vector", index_type, {"num_partitions": 2, **options}, queries)


_PHRASES = [{"full_text_query": query} for query in (MatchQuery("alpha", "text"), PhraseQuery("echo delta", "text"))]
INDICES = {
    index.name: index
    for index in [
        _filters("lot", "BTREE", "lot = 3", "lot > 9", "lot IS NULL"),
        _filters("lot", "BITMAP", "lot IN (1, 2, 15)", "lot IS NULL"),
        _filters("lot", "ZONEMAP", "lot > 17", "lot IS NULL"),
        _filters("label", "ZONEMAP", "label LIKE 'go%'", "label = 'golf'", "label IS NULL"),
        _filters("lot", "BLOOMFILTER", "lot = 3"),
        _filters("tags", "LABEL_LIST", "array_has_any(tags, ['golf'])"),
        _filters("text", "NGRAM", "contains(text, 'otel')"),
        _filters("text", "FM", "contains(text, 'otel')"),
        Index("text", "INVERTED", {"with_position": True}, _PHRASES),
        _words("parts.body", "golf", document_granularity=DocumentGranularity.LIST_ELEMENT),
        _words("title", "東京", base_tokenizer="jieba/default"),
        _filters("text", "ZONEMAP", "text > 'h'", use_seeds=True, rows_per_zone=64),
        _filters("at", "RTREE", IN_SQUARE, "at IS NULL", page_size=16),
        _filters(
            "parts", "LIST_ELEMENT", "any_element(parts, 'body > ''b'' AND letters = 5')", keys=["letters", "body"]
        ),
        _json("btree", "n", "json_get_int(doc, 'n') = 3"),
        _json("zonemap", "n", "json_get_int(doc, 'n') > 3"),
        _json("bloomfilter", "s", "json_get_string(doc, 's') = 'golf'"),
        _json("fm", "s", "contains(json_get_string(doc, 's'), 'otel')"),
        _vector("IVF_FLAT"),
        _vector("IVF_SQ"),
        _vector("IVF_PQ", num_sub_vectors=4, num_bits=4, max_iters=2),
        _vector("IVF_RQ"),
        _vector("IVF_HNSW_FLAT"),
        _vector("IVF_HNSW_SQ"),
        _vector("IVF_HNSW_RQ"),
    ]
}


def plain(kind):
    """The type with each dictionary replaced by its values: a key means nothing outside its own batch."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(plain(member.type)) for member in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, kind.item_field.with_type(plain(kind.item_type)))
    if kind.num_fields == 0:
        return kind
    item = kind.value_field.with_type(plain(kind.value_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(item, kind.list_size)
    return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)


def rows(dataset, step_of_version):
    """Every row in id order. The two tables number their versions differently, so lineage is given in steps."""
    extra = ["_rowid", *LINEAGE] if dataset.has_stable_row_ids else []
    table = dataset.scanner(columns=dataset.schema.names + extra, blob_handling="all_binary").to_table()
    columns = {
        name: column.cast(plain(column.type)) for name, column in zip(table.column_names, table.columns, strict=True)
    }
    for name in LINEAGE if extra else []:
        columns[name] = np.array(step_of_version)[columns[name].to_numpy()]
    return pa.table(columns).sort_by("id")


def check_rows(found, expected):
    if found.column_names != expected.column_names:
        raise Disagreement(f"the columns are {found.column_names}, not {expected.column_names}")
    if not found["id"].equals(expected["id"]):
        ids, wanted = set(found["id"].to_pylist()), set(expected["id"].to_pylist())
        lost, extra = sorted(wanted - ids), sorted(ids - wanted)
        raise Disagreement(f"{len(found)} rows, not {len(expected)}: ids {lost[:5]} are lost, and {extra[:5]} extra")
    for name in found.column_names:
        if found[name].equals(expected[name]):
            continue
        for row, (value, wanted) in enumerate(zip(found[name].to_pylist(), expected[name].to_pylist(), strict=True)):
            if value != wanted:
                raise Disagreement(f"{name} of id {found['id'][row]} is {value!r:.200}, not {wanted!r:.200}")


def answer(dataset, query, use_index=True):
    if not use_index:
        exact = {"nearest": query["nearest"] | {"use_index": False}} if "nearest" in query else {}
        query = {**query, **exact, "use_scalar_index": False}
    return sorted(dataset.to_table(columns=["id"], **query)["id"].to_pylist())


def check_answer(index, query, found, expected):
    # A graph search is approximate, but it never returns a row twice or too few rows.
    if found == expected or (index.is_graph and len(set(found)) == len(found) == len(expected)):
        return
    lost, extra = sorted(set(expected) - set(found)), sorted(set(found) - set(expected))
    asked = query.get("filter", query.get("full_text_query", "a vector"))
    raise Disagreement(
        f"{index.index_type} finds {len(found)} rows for {asked}, not {len(expected)}: "
        f"ids {lost[:5]} are lost, and {extra[:5]} extra"
    )


def check_recall(misses_before, misses_after):
    """Compares how many true neighbours each graph search misses before and after a step of lancepack's.

    pylance builds each graph at random, and now and then a poor one, so no fixed bound holds for a table with its
    graphs. What lancepack answers for is that its own step makes no search much worse.
    """
    for before, after in zip(misses_before, misses_after, strict=True):
        if after > before + MOST_NEW_MISSES:
            raise Disagreement(f"a graph search misses {after} of {NEIGHBOURS} neighbours, and missed {before} before")


def unindexed_rows(dataset):
    """For each index, the live rows of the fragments that none of its segments covers."""
    live = {fragment.fragment_id: fragment.count_rows() for fragment in dataset.get_fragments()}
    counts = {}
    for index in dataset.describe_indices():
        covered = [id for segment in index.segments for id in segment.fragment_ids if id in live]
        if len(covered) != len(set(covered)):
            raise Disagreement(f"segments of {index.name} overlap")
        if index.name in INDICES:
            counts[index.name] = sum(live.values()) - sum(live[id] for id in covered)
    return counts

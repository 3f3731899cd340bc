"""Draws the values of a column.

Each write draws its own share of nulls, lengths and repeats for every level of a column, so that the pages which a
compaction merges differ in their encodings.
"""

import json

import lance
import numpy as np
import pyarrow as pa

from .columns import STRINGS

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "golf", "hotel", "naïve", "東京"]
# About the most that one write puts in one column.
BUDGET_BYTES = 3 << 20


class Values:
    """Only values that `version` stores as they are, since one table may be migrated while the other is not."""

    def __init__(self, seed, version, nulls, long_values):
        self.rng = np.random.default_rng(seed)
        self.nulls = nulls
        self.long_values = long_values
        self.version = version

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def column(self, field, count):
        rng = self.rng
        match field.name:
            case "lot":
                return pa.array(rng.integers(0, 20, count), field.type, mask=self.mask(field, count))
            case "text":
                return pa.array([" ".join(words) for words in self.word_lists(count, 1)], field.type)
            case "label":
                return pa.array([words[0] for words in self.word_lists(count, 1)]).dictionary_encode()
            case "tags":
                return pa.array(self.word_lists(count, 0), field.type)
            case "vector":
                return pa.FixedSizeListArray.from_arrays(rng.standard_normal(count * 16, np.float32), 16)
            case "at":
                coordinates = [rng.integers(0, 50, count) * 1.0, rng.integers(0, 5, count) * 1.0]
                # pylance cannot read back a page that has only null points.
                is_stored = self.nulls and self.version in ("2.1", "2.2") and count > 40
                mask = pa.array(rng.random(count) < 0.1) if is_stored else None
                return pa.StructArray.from_arrays(coordinates, fields=list(field.type), mask=mask)
            case "doc":
                keys = [{"n": len(words), "s": words[0]} if words else {} for words in self.word_lists(count, 0)]
                return pa.array(map(json.dumps, keys), field.type)
            case "parts":
                parts = [[(word, len(word)) for word in words] for words in self.word_lists(count, 0)]
                return pa.array(parts, field.type, mask=self.mask(field, count))
            case "title":
                return pa.array(["大学".join(words) for words in self.word_lists(count, 1)], field.type)
        return self.array(field, count, BUDGET_BYTES)

    def word_lists(self, count, least):
        picks = self.rng.integers(len(WORDS), size=(count, 4)).tolist()
        return [
            [WORDS[n] for n in row[:size]] for row, size in zip(picks, self.rng.integers(least, 5, count), strict=True)
        ]

    def pattern(self, count):
        """Which rows are special: none, a few, most, all, or a run at either end."""
        rows = np.arange(count)
        share = self.pick(0, 0, 0.1, 0.1, 0.9, 1)
        return self.pick(*[self.rng.random(count) < share] * 3, rows < count // 2, rows > count // 2)

    def mask(self, field, count):
        is_stored = {"legacy": field.type in STRINGS, "2.0": not pa.types.is_struct(field.type)}.get(self.version, True)
        return self.pattern(count) if self.nulls and field.nullable and is_stored and self.rng.random() < 0.7 else None

    def repeats(self, count):
        """For each row, which of some distinct values it has, and how many of those there are."""
        distinct = max(1, min(count, self.pick(1, 5, 300, count, count)))
        picks = self.rng.integers(distinct, size=count)
        return self.pick(picks, picks, np.sort(picks)), distinct

    def array(self, field, count, budget):
        kind = field.type
        mask = self.mask(field, count)
        arrow_mask = None if mask is None else pa.array(mask)
        if pa.types.is_null(kind):
            return pa.nulls(count)
        if pa.types.is_struct(kind):
            is_packed = b"packed" in (field.metadata or {})
            members = [member.with_nullable(False) if is_packed else member for member in kind]
            children = [self.array(member, count, budget // len(members)) for member in members]
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=arrow_mask)
        if pa.types.is_fixed_size_list(kind):
            item = kind.value_field.with_nullable(self.rng.random() < 0.2)
            items = self.array(item, count * kind.list_size, budget)
            return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=arrow_mask)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
            return self.lists(kind, count, budget, mask)
        if pa.types.is_dictionary(kind):
            return self.dictionary(kind, count, mask)
        picks, distinct = self.repeats(count)
        if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "lance.blob.v2":
            blobs = self.strings(pa.large_binary(), distinct, budget // max(count, 1)).take(pa.array(picks, mask=mask))
            return lance.blob_array(blobs.to_pylist())
        return self.leaves(kind, distinct, budget // max(count, 1)).take(pa.array(picks, mask=mask))

    def lists(self, kind, count, budget, mask):
        item = kind.item_field if pa.types.is_map(kind) else kind.value_field
        most_items = min(budget // least_bytes(item.type), 150_000 if self.long_values else 20_000)
        longest = min(self.pick(1, 4, 4, 40, 3000), 2 * most_items // max(count, 1))
        lengths = self.rng.integers(0, longest + 1, count) + (longest > 0)
        lengths[self.pattern(count)] = 0
        if mask is not None:
            lengths[mask] = 0
            mask = pa.array(mask)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        items = self.array(item, int(offsets[-1]), budget)
        if pa.types.is_map(kind):
            keys = pa.array(np.arange(len(items)) % 5000).cast(pa.string())
            return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, items, type=kind, mask=mask)
        build = pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray
        return build.from_arrays(offsets, items, type=kind, mask=mask)

    def dictionary(self, kind, count, mask):
        """Two writes often have more values between them than the keys can number."""
        capacity = min(np.iinfo(kind.index_type.to_pandas_dtype()).max, 30_000)
        size = self.pick(3, capacity // 3, capacity // 2 + 3, capacity - 1)
        first = self.pick(0, 0, size // 2, size, 3 * size)
        # A legacy table has one dictionary for all of its files.
        if self.version == "legacy":
            size = 100
            first = 0
        entries = pa.array(np.arange(first, first + size)).cast(kind.value_type)
        return pa.DictionaryArray.from_arrays(
            pa.array(self.rng.integers(size, size=count), kind.index_type, mask), entries
        )

    def leaves(self, kind, count, row_budget):
        rng = self.rng
        if kind == pa.json_():
            return pa.array([f'{{"n":{n}}}' for n in rng.integers(1000, size=count)], kind)
        if kind in STRINGS:
            return self.strings(kind, count, row_budget)
        if pa.types.is_fixed_size_binary(kind):
            return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(rng.bytes(count * kind.byte_width))])
        if pa.types.is_boolean(kind):
            return pa.array(rng.random(count) < 0.5)
        if pa.types.is_floating(kind):
            return pa.array(rng.standard_normal(count).astype(kind.to_pandas_dtype()))
        if pa.types.is_decimal(kind):
            return pa.array(rng.integers(-(10**9), 10**9, count), pa.int32()).cast(kind)
        if pa.types.is_temporal(kind):
            return pa.array(rng.integers(86_400, size=count).astype(f"int{kind.bit_width}")).view(kind)
        return pa.array(rng.integers(self.pick(2, 1 << 7, 1 << 20, 1 << 63), size=count).astype(kind.to_pandas_dtype()))

    def strings(self, kind, count, row_budget):
        """The lengths cross those at which Lance changes a page's layout, compresses, or starts a blob file."""
        longest = self.pick(3, 20, 20, 300, *[3000, 40_000, 100_000, 6 << 20] * self.long_values)
        lengths = self.rng.integers(0, min(longest, 2 * row_budget) + 1, count)
        # A legacy file reads an empty string as a null.
        lengths += self.version == "legacy"
        letters = self.rng.integers(97, 97 + self.pick(1, 4, 26), lengths.sum(), np.uint8)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return pa.LargeBinaryArray.from_buffers(
            pa.large_binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(letters)]
        ).cast(kind)


def least_bytes(kind):
    """What one value of a type takes however short it is, with blobs counted as dear."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * least_bytes(kind.value_type)
    if pa.types.is_struct(kind):
        return sum(least_bytes(member.type) for member in kind)
    if isinstance(kind, pa.BaseExtensionType):
        return 1000
    return kind.byte_width if pa.types.is_primitive(kind) and kind != pa.bool_() and kind != pa.null() else 8

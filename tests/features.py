"""Turns on the features of Lance that a table has only on request."""

import re
import uuid
from pathlib import Path

import lance
from lance.debug import format_manifest
from lance.fragment import DeletionFile, write_fragments

SPILLED_LINEAGE, ZONE_SEEDS, OBJECT_METADATA, NAMED_DELETIONS = 11, 16, 17, 21
SEEDS = {"lance.zone_write_seeds.version": "1"}
METADATA = {"source": "batch 7", "größe": ""}


def spill(inline_bytes=0):
    return {"lance.row_lineage.spill": "true", "lance.row_lineage.inline_max_bytes": str(inline_bytes)}


def flags(path):
    """The numbers of the latest version's feature flags, for readers or for writers."""
    words = re.findall(r"er_feature_flags: (\d+)", format_manifest(lance.dataset(path)))
    return {bit for word in words for bit in range(64) if int(word) >> bit & 1}


def commit(ds, operation):
    return lance.LanceDataset.commit(ds, operation, read_version=ds.version)


def append_with_metadata(ds, table):
    fragments = write_fragments(table, ds)
    for fragment in fragments:
        fragment.metadata = METADATA
    return commit(ds, lance.LanceOperation.Append(fragments))


def delete_by_named_files(ds, where):
    """Each new deletion file is in a folder of its own, whose name needs escaping."""
    changed, emptied = [], []
    # Through an index, pylance 15 would apply the matches of other fragments to each fragment.
    where = f"coalesce({where}, false)"
    for fragment in ds.get_fragments():
        if not fragment.count_rows(where):
            continue
        if (after := fragment.delete(where)) is None:
            emptied.append(fragment.fragment_id)
            continue
        old = after.deletion_file
        # A few deleted rows may be in the manifest.
        if (source := Path(ds.uri, old.path(after.id))).exists():
            name = f"_deletions/nächtlich 100% {uuid.uuid4()}/rows{source.suffix}"
            Path(ds.uri, name).parent.mkdir()
            source.rename(Path(ds.uri, name))
            after.deletion_file = DeletionFile(old.read_version, old.id, old.file_type, old.num_deleted_rows, path=name)
        changed.append(after)
    return commit(ds, lance.LanceOperation.Delete(changed, emptied, where))

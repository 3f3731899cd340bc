"""The steps in which pylance maintains the table."""

import datetime
import os
import subprocess
import sys

from ..compare import INDICES
from .kinds import THEIRS, step


@step(THEIRS)
def optimize_indices(side, merge):
    side.open().optimize.optimize_indices(**({} if merge is None else {"num_indices_to_merge": merge}))


@step(THEIRS)
def pylance_compact(side, defer, rows):
    defer = defer and not side.history.stable_row_ids
    try:
        side.open().optimize.compact_files(target_rows_per_fragment=rows, defer_index_remap=defer)
    except OSError as error:
        if not any(refusal in str(error) for refusal in ("Not supported", "storage versions cannot be mixed")):
            raise


@step(THEIRS)
def pylance_cleanup(side):
    side.open().cleanup_old_versions(datetime.timedelta(0), error_if_tagged_old_versions=False)
    side.stale_version = None


@step(THEIRS)
def open(side):
    side.stale_version = side.open().version


@step(THEIRS)
def stale_indexer(side, merge, kind):
    """An indexer that began at the last `open` commits now. It may lose, but must not land on top of a remap."""
    if side.stale_version is None:
        return
    dataset = side.open(version=side.stale_version)
    try:
        if kind:
            INDICES[kind].create(dataset)
        else:
            dataset.optimize.optimize_indices(**({} if merge is None else {"num_indices_to_merge": merge}))
    except (OSError, RuntimeError) as error:
        if "conflict" not in str(error).lower() and "incompatible" not in str(error).lower():
            raise


@step(THEIRS)
def old_compactor(side):
    """An earlier release, which began at the last `open`, compacts and defers the remap. It may refuse or lose."""
    if side.stale_version is None or side.history.stable_row_ids:
        return
    script = "import lance, sys; table = lance.dataset(sys.argv[1], int(sys.argv[2]))\n"
    script += "print(flush=True); table.optimize.compact_files(defer_index_remap=True)"
    environment = os.environ | {"PYTHONPATH": os.environ["LANCEPACK_OLD_PYLANCE"]}
    command = [sys.executable, "-c", script, side.path, str(side.stale_version)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "ImportError" not in done.stderr and "ModuleNotFoundError" not in done.stderr, done.stderr

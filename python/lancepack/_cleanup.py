"""The operation that takes the place of pylance's `cleanup_old_versions`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from ._errors import UsageError
from ._handles import TableLike
from ._options import Options, prepare
from ._reports import CleanupReport, build
from ._values import KeepOne, Thinning, duration, thinning

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CleanupPolicy(Protocol):
    """pylance's list of such rules, which may end with a `RemoveAll`."""

    @property
    def rules(self) -> Sequence[Any]: ...


def _limits_of(policy: CleanupPolicy) -> tuple[timedelta | None, list[KeepOne]]:
    ages = [rule.older_than for rule in policy.rules]
    kept = [rule for rule in policy.rules if hasattr(rule, "per_interval")]
    if not ages or ages != sorted(set(ages)) or not all(rule in kept for rule in policy.rules[:-1]):
        raise UsageError("a policy needs rules of rising ages, of which only the last may be a RemoveAll")
    return (ages[-1] if len(kept) < len(ages) else None), kept


def cleanup(
    table: TableLike,
    older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    *,
    versions: Iterable[int] | None = None,
    keep_one: Thinning | None = None,
    policy: CleanupPolicy | None = None,
    error_if_tagged_old_versions: bool = False,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    delete_rate_limit: int | None = None,
    delete_concurrency: int | None = None,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> CleanupReport:
    """Removes the versions that are past every limit given, and their files. The arguments are those of pylance.

    With no limit, the table's `lance.auto_cleanup.*` config applies if it is turned on, and otherwise seven days.
    A version's age counts from when the next replaced it. What the shallow clones beside the table need stays, unless
    `assume_no_clones` is given. `delete_unverified` also removes recent files that no version names, which damages any
    write in flight.
    """
    if policy is not None:
        if older_than is not None or keep_one is not None:
            raise UsageError("policy cannot be combined with older_than or keep_one")
        older_than, keep_one = _limits_of(policy)
    choices = {
        "older_than": duration("older_than", older_than),
        "retain_versions": retain_versions,
        "versions": versions,
        "keep_one": thinning(keep_one),
        "error_if_tagged_old_versions": error_if_tagged_old_versions,
        "delete_unverified": delete_unverified,
        "assume_no_clones": assume_no_clones,
        "delete_rate_limit": delete_rate_limit,
        "delete_concurrency": delete_concurrency,
        "dry_run": dry_run,
    }
    return build(CleanupReport, prepare(table, options).cleanup(choices))

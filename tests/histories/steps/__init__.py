"""What each step of a history does. A new operation needs a function here, and a place in `draw`."""

from . import ours, theirs, writes
from .kinds import OURS, THEIRS, WRITES

__all__ = ["OURS", "THEIRS", "WRITES", "ours", "theirs", "writes"]

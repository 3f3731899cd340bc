"""A program written against the latest release keeps working."""

from released.surface import facts

from support import ROOT


def test_every_released_name_flag_exit_code_and_key_is_still_there(tmp_path):
    promised = set((ROOT / "tests/released/surface.txt").read_text().splitlines())
    assert len(promised) > 500
    assert sorted(promised - facts(tmp_path)) == []

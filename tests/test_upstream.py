"""What `cargo xtask upstream` finds in the pylance that the tests run with."""

import upstream


def test_all_that_we_do_not_know_is_what_lance_has_not_released():
    unknown = upstream.unknown()
    assert unknown.pop("transaction kinds") == ["DataOverlay"]
    assert unknown.pop("feature flags") == ["10 (a tagged fragment reuse index)", "13 (independent covering fields)"]
    assert unknown == {"index types": [], "index versions": []}


def test_an_index_type_that_we_do_not_know_would_be_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(upstream, "SYSTEM_INDICES", {"FragmentReuse"})
    assert list(upstream.index_types(tmp_path)) == ["MemWal"]

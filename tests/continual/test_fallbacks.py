import pytest

from continual.runtime import fallbacks


def test_a_fallback_is_an_error_in_tests():
    with pytest.raises(fallbacks.FallbackError, match="went slowly: no room"):
        fallbacks.record("went slowly", MemoryError("no room"))


def test_elsewhere_each_is_handed_over_once_as_one_line(monkeypatch):
    monkeypatch.delenv(fallbacks.STRICT)
    for cause in ("no room\nFor debugging, set this", "no room", "no graph"):
        fallbacks.record("went slowly", cause)
    assert fallbacks.drain() == ["went slowly: no room", "went slowly: no graph"]
    assert fallbacks.drain() == []

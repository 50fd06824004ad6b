import pytest

from vlm_conflict_bench.metrics import bootstrap


@pytest.fixture(scope="module")
def fewer_resamples():
    """For tests that score whole runs, and do not turn on an interval's last digits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "RESAMPLES", 1000)
        yield

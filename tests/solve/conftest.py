import pytest

from shieldwall import kernels


@pytest.fixture
def compiled(monkeypatch):
    """For tests with short time limits, which kernels that start as Python would use up."""
    monkeypatch.setattr(kernels, "MOST_INTERPRETED", -1)

import gc
import gzip
import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--reference-data",
        default=Path(__file__).parent / "data",
        type=Path,
        help="folder of recorded steps, formulas and MDPs for the tests marked 'reference'",
    )


def pytest_configure(config):
    # As in the command line: scanning JAX's many lasting objects would take 6% of the time.
    gc.set_threshold(200_000)
    # Tests must neither read nor fill the user's own cache.
    if "SHIELDWALL_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="shieldwall-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["SHIELDWALL_CACHE"] = folder.name
    # Tests and the processes that they start compile many of the same programs.
    compiled = Path(os.environ["SHIELDWALL_CACHE"]) / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(compiled))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(scope="session")
def reference_data(request):
    return request.config.getoption("--reference-data")


@pytest.fixture(scope="session")
def records(reference_data):
    """Reads a .jsonl file of the reference data, plain or gzipped."""

    def read(name):
        plain = reference_data / name
        if plain.exists():
            data = plain.read_bytes()
        else:
            data = gzip.decompress(plain.with_name(plain.name + ".gz").read_bytes())
        rows = [json.loads(line) for line in data.splitlines() if line.strip()]
        assert rows, f"{name} holds no records"
        return rows

    return read


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and gives its exit status, stdout and stderr."""
    from shieldwall.cli import main
    from shieldwall.progress import show_progress

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    yield run
    show_progress(False)

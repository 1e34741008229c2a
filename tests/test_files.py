"""Outputs lose nothing, bad files are refused early, and damaged caches are rebuilt."""

import importlib.util
import io
import re
import sys
import warnings
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache
from numba.core.caching import CacheImpl

import shieldwall as sw
from shieldwall import cli, files
from shieldwall.errors import InputError, LimitError
from shieldwall.files import read_archive, read_toml, write_archive
from shieldwall.graph.file import load_graph, write_graph
from shieldwall.spec.profile import Profile, write_profile


@pytest.fixture(scope="module")
def writers():
    graph = load_graph(Path(__file__).parent / "samples/storm-mdp.drn")
    game = sw.PythonGame(
        agents={"a": 2}, starts=[0], successors=lambda s, a: [a[0]], labels=lambda s: {"bad": s > 0}
    )
    return {
        "shield.npz": sw.certify(sw.Task(game, formulas={"safe": "G !bad"})).save,
        "graph.npz": lambda path: write_graph(graph, path),
        "graph.drn": lambda path: write_graph(graph, path),
        "profile.toml": lambda path: write_profile(Profile({"a": "G x"}), path),
    }


@pytest.mark.parametrize("name", ["shield.npz", "graph.npz", "graph.drn", "profile.toml"])
def test_an_output_follows_links_and_replaces_only_its_own_kind(writers, name, tmp_path):
    target, link = tmp_path / f"real-{name}", tmp_path / name
    link.symlink_to(target)
    target.touch(0o600)
    for _ in range(2):
        writers[name](link)
    assert link.is_symlink() and target.stat().st_size and target.stat().st_mode & 0o777 == 0o600
    write_archive(tmp_path / "other", "checkpoint", 1, {}, {})
    for content in b"steps = 5\n", b"\xff\x00", (tmp_path / "other").read_bytes():
        target.write_bytes(content)
        with pytest.raises(InputError, match="left as it is"):
            writers[name](link)
        assert target.read_bytes() == content


@pytest.mark.parametrize("command", ["certify", "graph", "search"])
@pytest.mark.parametrize("out", ["mine.py", "mine.py/below", "x" * 300, "a\0b", "\ud800", "loop"])
def test_a_bad_output_is_refused_before_the_task_is_opened(
    command, out, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("import shieldwall")
    Path("loop").symlink_to("loop")
    with pytest.raises(SystemExit, match="2"):
        cli.main([command, "no-such-task", "--out", out])
    assert re.search("Cannot (write|use)|left as it is|value for '--out'", capfd.readouterr().err)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "deep"),
        ("a = " + "{b = " * 40 + "1" + "}" * 40, "deep"),
        ("a" + ' . "b"' * 200_000 + " = 1", "deep"),
        ("a = " + "9" * 5000, "64 bits"),
        ("a = [0x" + "f" * 5000 + "]", "64 bits"),
        ("#" * 5_000_000, "over 4 MiB"),
    ],
    ids=range(6),
)
def test_toml_past_its_limits(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "a.toml", "profile")


@pytest.mark.parametrize("shape", [(10**30,), (2**40,), (-1,), (3,), (5,)])
def test_an_array_must_be_as_long_as_its_header_says(shape, tmp_path):
    write_archive(path := tmp_path / "a.npz", "shield", 1, {}, {})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("masks.npy", header.getvalue() + b"four")
    with pytest.raises(InputError, match="not a shieldwall shield file"):
        read_archive(path, "shield", 1)


def test_a_decompression_bomb_is_not_unpacked(tmp_path, monkeypatch):
    write_archive(path := tmp_path / "a.npz", "shield", 1, {}, {"masks": np.zeros(2**22, bool)})
    assert len(read_archive(path, "shield", 1)[1]["masks"]) == 2**22
    monkeypatch.setattr(files, "_BOMB_MIB", 1)
    with pytest.raises(LimitError, match="would unpack"):
        read_archive(path, "shield", 1)


def test_a_kernel_outlives_any_state_of_its_cache(tmp_path, monkeypatch):
    def compilations():
        spec = importlib.util.spec_from_file_location("doubling", source)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "doubling", module)
        assert module.double(21) == 42
        return len(module.double.compiled.stats.cache_misses)

    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    source = tmp_path / "doubling.py"
    source.write_text("from shieldwall.kernels import kernel\n@kernel()\ndef double(x): return 2*x")
    assert [compilations(), compilations()] == [1, 0]
    (entry,) = tmp_path.rglob("*.nbc")
    whole = entry.read_bytes()
    for damaged in b"", whole[:500], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]:
        entry.write_bytes(damaged)
        assert [compilations(), compilations()] == [1, 0]
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # as when no folder can be written
    assert compilations() == 1


def test_a_damaged_entry_of_jaxs_cache_is_rebuilt(tmp_path):
    def run():
        jax.jit(lambda x: x * 3 + 1).lower(1.0).compile()

    wanted = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    before = {name: getattr(jax.config, name) for name in wanted}

    def configure(settings):
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure(wanted)
    try:
        run()
        (entry,) = tmp_path.glob("*-cache")
        entry.write_bytes(b"damaged")
        with warnings.catch_warnings():
            cli._handle_warnings()
            run()
        assert entry.stat().st_size > 100
    finally:
        configure(before)

"""Reading users' text files, and writing ours: atomically, versioned, and as data only."""

import errno
import io
import json
import math
import os
import re
import stat
import tomllib
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from shieldwall.errors import InputError, LimitError, ShieldwallError, file_errors

_MIB = 2**20
_TOML_MIB, _TOML_DEPTH = 4, 32
# The TOML parser takes quadratic time over the parts of one key.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_TOML_DEPTH}}}"""
)
# Only an archive that is nearly all one byte packs this well. It may unpack to this size at most.
_BOMB_RATIO, _BOMB_MIB = 500, 512


def _cache_root() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("SHIELDWALL_CACHE") or user_cache_path("shieldwall"))


def cache_folder(name: str) -> Path:
    """A folder for things that can be rebuilt. Private, since some of them are machine code."""
    root = _cache_root()
    for folder in (root, root / name):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / name


def is_path(given: str | Path) -> bool:
    """Whether something that is no known name was meant as a file, and not as a mistyped name."""
    path = Path(given)
    return bool(path.suffix) or path.name != str(given) or os.path.lexists(path)


def read_text(path: str | Path, what: str, most_mib: int = 256) -> str:
    """The text of a user's file; `what` names its role in error messages."""
    with file_errors(f"read the {what}", path), Path(path).open("rb") as file:
        content = file.read(most_mib * _MIB + 1)
    if len(content) > most_mib * _MIB:
        raise LimitError(f"The {what} {str(path)!r} is over {most_mib} MiB. Is it the right file?")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"The {what} {str(path)!r} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: str | Path, what: str, hint: str = "") -> dict[str, Any]:
    """A user's TOML file, of modest size and depth. `hint` ends the message if it is malformed."""

    def refusal(problem: str) -> InputError:
        return InputError(f"The {what} {str(path)!r} {problem}. {hint}".rstrip())

    deep = refusal(f"nests tables or lists more than {_TOML_DEPTH} deep")
    huge = refusal("holds a whole number that does not fit in 64 bits")
    text = read_text(path, what, _TOML_MIB)
    if _DEEP_KEY.search(text):
        raise deep
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise refusal(f"is not valid TOML: {error}") from None
    except RecursionError:
        raise deep from None
    except ValueError:  # Python's own limit on digits
        raise huge from None
    level: list[Any] = [table]
    for _ in range(_TOML_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
        if any(isinstance(each, int) and each.bit_length() > 64 for each in level):
            raise huge
    if level:
        raise deep
    return table


def check_output(
    path: str | Path, kind: str, recognise: Callable[[Path], object] | None = None
) -> None:
    """Refuses a place that cannot be written, or that holds anything but a `kind` file.

    Call it before the work whose result goes there. `recognise` tells a file of the kind, and may
    raise `InputError` for no. By default the kind is that of `write_archive`.
    """
    with file_errors("write", path):
        target, found = _target(path)
        folder = next(parent for parent in target.parents if parent.exists())
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if found is None or not found.st_size:
            return
        if target.parent.parent == _cache_root().resolve() and target.parent.name == "graphs":
            return  # a damaged entry is there to be replaced
        with suppress(InputError):
            if recognise(target) if recognise else _is_archive(target, kind):
                return
    raise InputError(
        f"{str(path)!r} exists and is not a {kind} file, so it is left as it is. "
        "Choose another name, or delete it first."
    )


def _target(path: str | Path) -> tuple[Path, os.stat_result | None]:
    """Where links lead from `path`, and the ordinary file that is there, if any."""
    target = Path(os.path.realpath(path))
    try:
        found = Path(path).stat()
    except FileNotFoundError:
        return target, None
    if not stat.S_ISREG(found.st_mode):
        thing = "a directory" if stat.S_ISDIR(found.st_mode) else "not an ordinary file"
        raise InputError(f"Cannot write {str(path)!r}: it is {thing}. Give a file's name.")
    return target, found


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of what it links to, only once it is complete."""
    with file_errors("write", path):
        target, found = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.parent / f".{uuid.uuid4().hex}.part"
        try:
            with draft.open("wb") as file:
                if found is not None:
                    with suppress(OSError):  # some file systems have no permissions
                        draft.chmod(stat.S_IMODE(found.st_mode))
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_archive(
    path: str | Path,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    *,
    compress: bool = True,
) -> None:
    """Write an npz file of `arrays`, with `header`, `kind` and `version` as JSON inside."""
    text = json.dumps({**header, "format": f"shieldwall {kind}", "version": version})
    save = np.savez_compressed if compress else np.savez
    with replacing(path) as file:
        save(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(
    path: str | Path, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file from `write_archive`, of `version` or an earlier one."""
    name = repr(str(path))
    with _opened(path, kind) as (archive, header):
        if header["format"] != f"shieldwall {kind}":
            raise InputError(f"{name} holds a {header['format']}, not a {kind}.")
        if header["version"] > version:
            raise InputError(
                f"{name} has format version {header['version']}, and this release reads up to "
                f"{version}. Upgrade shieldwall."
            )
        members = [member for member in archive.namelist() if member != "header.npy"]
        return header, {each.removesuffix(".npy"): _array(archive, each) for each in members}


def _is_archive(path: Path, kind: str) -> bool:
    with _opened(path, kind) as (_, header):
        return bool(header["format"] == f"shieldwall {kind}")


@contextmanager
def _opened(path: str | Path, kind: str) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """An archive of believable size, and its header."""
    name = repr(str(path))
    with file_errors("read", path), Path(path).open("rb") as file:
        try:
            packed = os.fstat(file.fileno()).st_size
            if not packed:  # as for a device, which may never end
                raise EOFError
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > max(_BOMB_MIB * _MIB, _BOMB_RATIO * packed):
                    raise LimitError(
                        f"{name} would unpack from {packed:,} bytes to {size:,}, which no "
                        f"shieldwall {kind} file does. It is damaged."
                    )
                with suppress(AttributeError, ValueError):  # not every system tells
                    if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 0:
                        raise MemoryError
                if len(set(archive.namelist())) < len(archive.namelist()):
                    raise ValueError
                yield archive, json.loads(_array(archive, "header.npy").tobytes())
        except ShieldwallError:
            raise
        except MemoryError:
            raise LimitError(f"{name} does not fit in this machine's memory.") from None
        except Exception:  # damage shows as any of a dozen kinds, in zipfile, zlib, NumPy or json
            raise InputError(f"{name} is not a shieldwall {kind} file, or it is cut off.") from None


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Allocates only once the array's header agrees with the size that the archive gives."""
    member, npy = archive.getinfo(name), np.lib.format
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError
    with archive.open(member) as file:
        short = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(file)
        size = file.tell() + math.prod(shape) * dtype.itemsize
        if size != member.file_size or not dtype.itemsize:
            raise ValueError
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

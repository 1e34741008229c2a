"""DRN, the explicit text format of the Storm model checker."""

import gzip
import io
import json
import lzma
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from shieldwall.errors import InputError, file_errors
from shieldwall.files import check_output, replacing
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.drn_reader import KINDS, SECTIONS, Reader
from shieldwall.limits import DEFAULT_LIMITS, Limits

_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\xfd7": lzma}  # by their first bytes
_SOURCES = {".nm": "prism", ".pm": "prism", ".prism": "prism", ".jani": "jani"}


def is_drn(path: str | Path) -> bool:
    return str(path).lower().endswith((".drn", ".drn.gz", ".drn.xz"))


def refuse_model_source(path: str | Path) -> None:
    """Says how to get DRN, if the name is that of a PRISM or JANI model."""
    if language := _SOURCES.get(Path(path).suffix.lower()):
        raise InputError(
            f"{str(path)!r} is a {language.upper()} model, and only its list of states, in DRN, "
            f"can be read here. Storm writes that: storm --{language} MODEL --constants N=1,K=2 "
            "--buildfull --exportbuild model.drn"
        )


def read_drn(
    path: str | Path, *, limits: Limits = DEFAULT_LIMITS, reserved_labels: bool = False
) -> JointGraph:
    """An MDP or a Markov chain, as the graph of one agent whose actions are numbered in order.

    The `init` states start with equal weights. Rows that sum to one only to Storm's ten digits are
    scaled. Rewards are kept if the file has exactly one reward model. With `reserved_labels`,
    `init` and the marks of terminal and frontier states are labels of the graph too.
    """
    with _opened(path) as file:
        return Reader(file, path, limits).read(reserved_labels)


def refuse_misnamed(path: str | Path) -> None:
    """Says so, if a file of another name holds DRN."""
    try:
        misnamed = os.path.isfile(path) and _holds_drn(path)  # noqa: PTH113
    except InputError:
        return
    if misnamed:
        raise InputError(
            f"{str(path)!r} holds DRN, which is read only from a name that ends in .drn, .drn.gz "
            "or .drn.xz. Rename it."
        ) from None


def check_drn_output(path: str | Path) -> None:
    check_output(path, "DRN", lambda _: _holds_drn(path))


def _holds_drn(path: str | Path) -> bool:
    with _opened(path) as file:
        return bool(re.match(rf"(?:\s|//.*+)*+@(?:{'|'.join(SECTIONS)})\b", file.read(2**22)))


def write_drn(graph: JointGraph, path: str | Path) -> None:
    """Writes an MDP with one action per joint action, and the team reward if there is one.

    Labels become plain identifiers, and a comment gives each one that had to change. The start
    weights and the time limit have no place in the format.
    """
    if graph.probability is None or graph.interval is not None:
        raise InputError(
            "DRN export needs exact probabilities, and this graph has "
            + ("none." if graph.interval is None else "only intervals.")
        )
    check_drn_output(path)
    lines = (text.encode() for text in _text(graph, graph.probability))
    packing = Path(path).suffix.lower()[1:]
    with replacing(path) as file:
        if packing not in ("gz", "xz"):
            file.writelines(lines)
            return
        # Storm unpacks only a tar archive.
        mode: Any = f"w|{packing}"
        with tempfile.TemporaryFile() as plain, tarfile.open(fileobj=file, mode=mode) as archive:
            plain.writelines(lines)
            member = tarfile.TarInfo("model.drn")
            member.size = plain.tell()
            plain.seek(0)
            archive.addfile(member, plain)


@contextmanager
def _opened(path: str | Path) -> Iterator[TextIO]:
    """The file's text, unpacked as it is read."""
    name = repr(str(path))
    with file_errors("read the DRN file", path), ExitStack() as stack:
        file: Any = stack.enter_context(Path(path).open("rb"))
        try:
            # Not by the name, since stormpy writes plain text under any.
            if packer := _PACKERS.get(file.peek(2)[:2]):
                file = unpacked = stack.enter_context(packer.open(file))
                is_tar = file.read(262)[257:] == b"ustar"
                file.seek(0)
                if is_tar:
                    archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
                    member = archive.next()
                    if member is None or not member.isfile():
                        raise tarfile.ReadError
                    file = archive.extractfile(member)
            yield stack.enter_context(io.TextIOWrapper(file, "utf-8-sig"))
            if packer:
                unpacked.read(2**20)  # past a tar's padding, to the checksum
        except UnicodeDecodeError:
            raise InputError(f"The DRN file {name} is not UTF-8 text. Save it as UTF-8.") from None
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zlib.error):
            raise InputError(f"Cannot unpack {name}: it is damaged or cut off.") from None


def _text(graph: JointGraph, probability: np.ndarray) -> Iterator[str]:
    names = _identifiers(graph.label_names)
    for old, new in zip(graph.label_names, names, strict=True):
        if old != new:
            yield f"// The label {new} stands for {json.dumps(old)}\n"
    reward = graph.team_reward
    choices = np.maximum((graph.choice >= 0).sum(1), 1).sum()
    yield (
        f"@type: MDP\n@parameters\n\n@reward_models\n{'' if reward is None else 'team_reward'}\n"
        f"@nr_states\n{graph.state_count}\n@nr_choices\n{choices}\n@model\n"
    )
    no_reward = "" if reward is None else " [0]"
    actions = ["_".join(map(str, joint)) for joint in graph.joint_actions.tolist()]
    starts = set(graph.starts.tolist())
    for state in range(graph.state_count):
        labels = ["init"] * (state in starts)
        labels += [names[i] for i in np.flatnonzero(graph.labels[state])]
        labels += [label for label, kind in KINDS.items() if graph.kind[state] == kind]
        yield " ".join([f"state {state}{no_reward}", *labels]) + "\n"
        rows = []
        for row in range(graph.row_start[state], graph.row_start[state + 1]):
            span = slice(*graph.edge_start[row : row + 2])
            edges = zip(graph.successor[span].tolist(), probability[span].tolist(), strict=True)
            rows.append(
                ("\n" if reward is None else f" [{float(reward[row])!r}]\n")
                + "".join(f"\t\t{successor} : {p!r}\n" for successor, p in sorted(edges))
            )
        available = [(j, row) for j, row in enumerate(graph.choice[state].tolist()) if row >= 0]
        yield "".join(f"\taction {actions[joint]}{rows[row]}" for joint, row in available)
        if not available:
            yield f"\taction stay{no_reward}\n\t\t{state} : 1\n"


def _identifiers(labels: tuple[str, ...]) -> list[str]:
    """Distinct plain names. A label that is one already keeps it, unless DRN reserves it."""
    reserved = {"init", *KINDS}
    taken, names = {*reserved, *labels}, []
    for label in labels:
        name = label
        if label in reserved or not (label.isascii() and label.isidentifier()):
            stem = re.sub(r"^(?![A-Za-z])", "label_", "_".join(re.findall("[A-Za-z0-9]+", label)))
            name, copy = stem, 1
            while name in taken:
                copy += 1
                name = f"{stem}_{copy}"
            taken.add(name)
        names.append(name)
    return names

"""Learning curves as event files for TensorBoard."""

import io
import math
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from shieldwall.errors import InputError, file_errors
from shieldwall.files import replacing

EVENTS = "events.out.tfevents.shieldwall"


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs TensorBoard: pip install tensorboard")


def write_events(folder: Path, curve: Mapping[str, np.ndarray], written: int = 0) -> None:
    """Adds the rows after those `written`, to the file that a running TensorBoard follows.

    With none written the file begins anew, so a resumed run shows no step twice.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    content = io.BytesIO()
    records = RecordWriter(content)
    if not written:
        records.write(
            Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
    for row, step in list(enumerate(curve["steps"]))[written:]:
        event = Event(wall_time=time.time(), step=int(step))
        for name, column in curve.items():
            if name != "steps" and not math.isnan(column[row]):
                event.summary.value.add(tag=name, simple_value=float(column[row]))
        records.write(event.SerializeToString())
    path = folder / EVENTS
    with file_errors("write", path), path.open("ab") if written else replacing(path) as file:
        file.write(content.getvalue())

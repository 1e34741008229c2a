from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shieldwall.cli.arguments import Json, RunTask, prepare
from shieldwall.cli.output import print_result
from shieldwall.cli.training import OwnLearner, OwnNetwork
from shieldwall.errors import InputError


def replay(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A run; of a folder of runs, the first finished one.")
    ],
    *,
    task: RunTask = None,
    algo: OwnLearner = None,
    network: OwnNetwork = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The GIF. [default: replay.gif in the run]")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Which episode to play.")] = 0,
    steps: Annotated[int, Option(min=1, max=500, help="Stop after this many steps.")] = 100,
    as_json: Json = False,
) -> None:
    """Draw an episode of a trained team as a GIF, with its masks and its monitors' states."""
    if out is not None and out.suffix.lower() != ".gif":
        raise InputError(f"--out is {str(out)!r}. A replay is a GIF, so end the name in .gif.")
    prepare()

    from shieldwall.experiments.animation import write_gif
    from shieldwall.experiments.code import load_code
    from shieldwall.experiments.folder import first_run
    from shieldwall.experiments.replay import play
    from shieldwall.experiments.runs import open_run
    from shieldwall.files import check_output

    chosen = first_run(folder)
    out = out or chosen.path / "replay.gif"
    check_output(out, "GIF", lambda path: path.read_bytes().startswith(b"GIF8"))
    run, record = open_run(chosen.path, task, load_code(algo, network)), chosen.record
    frames = play(run, seed, steps)
    arm = record.arm if run.result.profile is None else f"{record.arm} ({run.result.profile})"
    write_gif(out, f"{record.setup.algo}, shield {arm}", run.experiment.task.game, frames)
    result = {
        "run": str(chosen.path),
        "file": str(out),
        "steps": frames[-1].time,
        "team_return": frames[-1].team_return,
        "violated": frames[-1].monitor is None,
    }
    print_result(result, as_json)

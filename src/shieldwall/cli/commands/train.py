from pathlib import Path
from typing import Annotated

from typer import Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.cli.training import Exactly, learning_flags, print_exact, run_objects
from shieldwall.learn.compilation import use_one_thread
from shieldwall.learn.settings import Training
from shieldwall.spec.request import Request

_COLUMNS = ("seed", "steps", "episodes", "violations", "team_return", "success_rate")


@learning_flags
@request_flags()
def train(
    name: TaskName,
    *,
    settings: Settings = None,
    learning: Training,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep a folder for each seed here; resume what it holds."),
    ] = None,
    exact: Exactly = False,
    request: Request,
    as_json: Json = False,
) -> None:
    """Train a team under a shield: by default IPPO, one seed, 100,000 steps for a small team."""
    use_one_thread()
    task = open_task(name, settings)

    from shieldwall.experiments.plan import plan_of, seed_range
    from shieldwall.experiments.runs import trained

    seeds = seed_range(1 if learning.seeds is None else learning.seeds, learning.first_seed)
    plan = plan_of(task, request, learning)
    with trained(task, plan, seeds, out) as (experiment, folders):
        for folder in folders * exact:
            experiment.evaluate(folder)
        runs, shielded = run_objects(folders), experiment.shielded
        speed = sum(run["steps"] for run in runs) / sum(run["seconds"] for run in runs)
        about = {"arm": shielded.name, "basis": shielded.basis, "best_return": shielded.best_return}
        if as_json:
            print_json({**about, "runs": runs, "steps_per_second": speed})
            return
        about_rows = [(key.replace("_", " "), value) for key, value in about.items()]
        print_table([*about_rows, ("steps per second", round(speed))])
        print()
        columns = [*_COLUMNS, *["profile"] * bool(shielded.env.shield.layout.profiles)]
        header = [key.replace("_", " ") for key in columns]
        print_table(([run[key] for key in columns] for run in runs), header)
        if exact:
            print()
            print_exact(seeds, [folder.exact for folder in folders], "seed")

"""What release 0.1.0 stored in samples/release, and how. Paths are relative to that folder.

Run as a script in that folder, with the release on the path, it writes the samples that are
missing. Never write them with later code: they stand for the files that users hold.
"""

from contextlib import suppress
from pathlib import Path

import shieldwall as sw

FOLDER = Path(__file__).parent / "samples" / "release"
DOOR, CONVOY = "own.py:door", "own.py:convoy"
SMALL = {"envs": 4, "rollout": 16, "epochs": 1, "minibatches": 1, "hidden": [8]}
CHECKPOINT_STEPS = 16_384

_BUDGET = {"task": "chicken", "shield": "probabilistic", "agent": "player_0", "bound": 0.5}
_OPPONENTS = {"scripted": "dove", "learned": "learned:dove:200", "trained": "runs/chicken"}

# The arguments of `certify`.
SHIELDS = {
    "local": {"task": CONVOY, "shield": "local", "profile": {"back": "G !hit"}},
    "joint": {"task": "icy-crossing", "slide": 0.0, "shield": "joint"},
    "contract": {"task": "railway"},
    "python-game": {"task": DOOR},
    "views-own": {"task": CONVOY, "views": True},
    "views-plate": {"task": "pressure-plate", "layout": "linear-4", "views": True},
    "views-platoon": {"task": "car-platoon", "cars": 10, "views": True},
    "budget-worst-case": {"task": DOOR, "shield": "probabilistic", "agent": "ann", "bound": 0.2},
} | {
    f"budget-{mode}-{kind}": _BUDGET | {"mode": mode, "opponent": opponent}
    for mode in ("mask", "projection")
    for kind, opponent in _OPPONENTS.items()
}

# The arguments of `train`.
_SHORT = {"steps": 128, "settings": SMALL}
FINISHED = {
    "chicken": _SHORT | {"task": "chicken", "shield": "none"},
    "own": _SHORT | {"task": DOOR, "shield": "none", "agent": "ann", "opponent": "hasty"},
    "loaded": _SHORT | {"task": CONVOY, "load": "shields/local.npz"},
    "against-a-run": _SHORT | _BUDGET | {"opponent": "runs/chicken"},
}
_LONG = {"steps": CHECKPOINT_STEPS + 128, "settings": SMALL}
_REPLAYING = {"algo": "iql", "settings": SMALL | {"replay_size": 64}}
INTERRUPTED = {
    "table": _LONG | {"task": "icy-crossing", "slide": 0.0},
    "library": _LONG | _REPLAYING | {"task": DOOR, "profile": ["ann_only", "bob_only"]},
    "budget": _LONG | _BUDGET | {"opponent": "dove"},
    "views": _LONG | {"task": CONVOY, "views": True},
}


def own_task(arguments):
    """What `task=` must be to open a sample: None for a built-in task."""
    return arguments["task"] if ":" in arguments["task"] else None


def _write():
    from shieldwall.cli import main
    from shieldwall.experiments import experiment

    def interrupt(path, tree, write=experiment.write_tree):
        write(path, tree)
        if path.name == "checkpoint.npz":
            raise KeyboardInterrupt

    experiment.CHECKPOINT_SECONDS, experiment.write_tree = 0, interrupt
    sw.train(**FINISHED["chicken"], out="runs/chicken")
    for name, arguments in SHIELDS.items():
        if not Path(f"shields/{name}.npz").exists():
            sw.certify(**arguments).save(f"shields/{name}.npz")
    for name, arguments in (FINISHED | INTERRUPTED).items():
        with suppress(KeyboardInterrupt):
            if not Path("runs", name).exists():
                sw.train(**arguments, out=f"runs/{name}")
    for line in (
        f"graph {DOOR} --out graph.npz",
        f"evaluate runs/own --task {DOOR}",
        f"sweep sweep.toml --out sweep --workers 1 --task {DOOR}",
    ):
        with suppress(SystemExit):
            main(line.split())


if __name__ == "__main__":
    _write()

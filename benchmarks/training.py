"""Training speed on Pressure Plate, in CPU time, beside the plain Python baseline.

    python benchmarks/training.py [rate goal seeds learners torchrl] [--rounds 5]

Whatever is compared takes turns within each round, and a figure is the median of the rounds'
ratios. Compilation is cold, and reported apart. XLA gets one thread, as in `shieldwall train`; set
PJRT_NPROC for more.
"""

import argparse
import resource
import runpy
import sys
import time
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from plain_plate import baseline_seconds

import shieldwall as sw
from shieldwall.learn.compilation import use_one_thread
from shieldwall.learn.settings import ALGORITHMS
from shieldwall.learn.trainer import Trainer
from shieldwall.play.build import shielded_task
from shieldwall.spec.request import Request
from shieldwall.tasks.pressure_plate import task

FIXED = {"envs": 64, "rollout": 32, "epochs": 4, "minibatches": 4, "hidden": [64, 64]}


@cache
def env(shield):
    return shielded_task(task(), Request(shield=shield)).env


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def compiled(algo, shield, steps, settings=None, seeds=0):
    trainer = Trainer(env(shield), algo, steps, settings)
    spent = seconds(lambda: (trainer.warm_up(seeds), trainer.weights(trainer.init(seeds))))
    print(f"  (compiling {algo}, shield {shield}: {spent:.1f} s)")
    return trainer


def step_seconds(trainer, seeds=0):
    return seconds(partial(trainer.train, seeds)) / trainer.steps / np.size(seeds)


def in_turns(rounds, *measures):
    return np.array([[measure() for measure in measures] for _ in range(rounds)]).T


def spread(values, form):
    return f"{np.median(values):{form}} ({np.min(values):{form}} to {np.max(values):{form}})"


def rate(rounds):
    """IPPO with 64 x 32 steps, 4 x 4 gradient steps and 64-64 networks."""
    trainer = compiled("ippo", "contract", 100_000, FIXED)
    baseline, shielded = in_turns(rounds, baseline_seconds, partial(step_seconds, trainer))
    print(f"  baseline: {spread(baseline, '.2f')} s")
    print(f"  steps a second: {spread(1 / shielded, ',.0f')}")
    print(f"  steps in the baseline's time: {spread(baseline / shielded, ',.0f')}")
    # A small difference needs many short turns.
    pair = [compiled("ippo", shield, 8192, FIXED) for shield in ("contract", "none")]
    with_shield, without = in_turns(8 * rounds, *(partial(step_seconds, one) for one in pair))
    print(f"  the shield's share of the time: {np.median(1 - without / with_shield):.1%}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"  peak memory: {peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB")


def goal(rounds):
    """IPPO's defaults, until 90% of the last 2,048 steps' episodes reach the goal."""
    trainer = compiled("ippo", "contract", 100_000)
    window = 2048 // trainer.settings.batch

    def reach(seed):
        state, recent = trainer.init(seed), []
        while not trainer.done(state):
            state, metrics = trainer.advance(state, 1)
            recent.append((metrics.successes[0], metrics.episodes[0]))
            successes, episodes = np.sum(recent[-window:], axis=0)
            if episodes and successes >= 0.9 * episodes:
                return len(recent) * trainer.settings.batch
        return np.inf

    def median_seed():
        return np.median([seconds(partial(reach, seed)) for seed in range(10)])

    print(f"  steps, over 10 seeds: {spread([reach(seed) for seed in range(10)], ',.0f')}")
    baseline, spent = in_turns(rounds, baseline_seconds, median_seed)
    print(f"  share of the baseline's time: {spread(spent / baseline, '.2f')}")


def seeds(rounds):
    """Ten seeds of IPPO's defaults as one batch, and one after another."""
    ten = list(range(10))
    single, batch = (compiled("ippo", "contract", 10_000, seeds=seeds) for seeds in (0, ten))
    together, apart = in_turns(
        rounds,
        partial(step_seconds, batch, ten),
        lambda: np.mean([step_seconds(single, seed) for seed in ten]),
    )
    print(f"  together / apart: {spread(together / apart, '.2f')}")


def learners(rounds):
    """Time per step against IPPO's, all with 64 x 32 steps and 4 x 4 gradient steps."""
    trainers = [compiled(algo, "contract", 16_384, FIXED) for algo in ALGORITHMS]
    times = in_turns(rounds, *(partial(step_seconds, trainer) for trainer in trainers))
    for algo, own in zip(ALGORITHMS, times, strict=True):
        print(f"  {algo}: {spread(own / times[0], '.2f')}")


def torchrl(rounds):
    """TorchRL's MAPPO on our PettingZoo environment, with the same batches and networks."""
    if not find_spec("torchrl"):
        print("  skipped: torchrl is not installed")
        return
    import torch

    torch.set_num_threads(1)
    train = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "torchrl_ppo.py"))["train"]
    batches = train(sw.parallel_env("pressure-plate"), 2048 * (rounds + 1), batch=2048)
    next(batches)  # compiles the environment
    ours = [compiled(algo, "contract", 16_384, FIXED) for algo in ("ippo", "mappo")]
    theirs, ippo, mappo = in_turns(
        rounds,
        lambda: seconds(partial(next, batches)) / 2048,
        *(partial(step_seconds, trainer) for trainer in ours),
    )
    print(f"  TorchRL, steps a second: {spread(1 / theirs, ',.0f')}")
    print(f"  times faster: ippo {spread(theirs / ippo, '.0f')}")
    print(f"  times faster: mappo {spread(theirs / mappo, '.0f')}")


def main():
    parts = {part.__name__: part for part in (rate, goal, seeds, learners, torchrl)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    use_one_thread()
    for name, part in parts.items():
        if name in (arguments.parts or parts):
            print(part.__doc__, flush=True)
            part(arguments.rounds)


if __name__ == "__main__":
    main()

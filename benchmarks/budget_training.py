"""What learners reach under a risk budget, against the optimum within the bound.

    python benchmarks/budget_training.py [--seeds 3] [--steps 200000] [--even]

Trains player_0 with the defaults, and prints each final policy's exact values as a Markdown table.
`--even` shares the spare budget among all next states alike, as shields of format 1 do.
"""

import argparse
import time

from shieldwall.experiments.exact import Evaluator
from shieldwall.learn.trainer import Trainer
from shieldwall.limits import DEFAULT_LIMITS
from shieldwall.play.build import from_saved, shielded_task
from shieldwall.runtime.budget import without_levels
from shieldwall.spec.request import Request
from shieldwall.tasks.registry import load_task

CASES = [("icy-crossing", "careless", 0.01), ("stag-hunt", "hunter", 0.05)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--even", action="store_true")
    given = parser.parse_args()
    print(
        "| task | bound | optimum | seed | return | risk | seconds to evaluate |\n"
        + "|---" * 7
        + "|"
    )
    for name, opponent, bound in CASES:
        task = load_task(name)
        asked = Request(
            shield="probabilistic", agents=("player_0",), opponent=opponent, bound=bound
        )
        shielded = shielded_task(task, asked)
        if given.even:
            shielded = from_saved(task, [without_levels(*shielded.saved)], asked)
        trainer = Trainer(shielded.env, "ippo", given.steps, training=task.training)
        evaluator = Evaluator(trainer, DEFAULT_LIMITS)
        for seed in range(given.seeds):
            weights, _ = trainer.train(seed)
            began = time.process_time()
            values = evaluator.values(weights, shielded=True)
            seconds = time.process_time() - began
            if values.reason:
                sampled = trainer.evaluate(weights, seed, 2**14)
                figures = f"{sampled.team_return:.2f}, sampled | {values.reason}"
            else:
                figures = f"{values.team_return:.3f} | {values.violation_probability:.6f}"
            optimum = f"{shielded.best_return:.3f}"
            print(
                f"| {name} | {bound} | {optimum} | {seed} | {figures} | {seconds:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()

"""Trains a Pressure Plate team, exports it, and plays it with one process for each agent.

Each process loads its own file, is sent only its own observations, and never imports JAX. The
environment has no shield: it only counts violations.

Run `python examples/deployed_team.py`, or give it a folder that `shieldwall export` wrote.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import shieldwall as sw

# All that runs on a robot: a line in is an observation, or null before an episode.
ROBOT = """
import json, sys
import shieldwall as sw

agent = sw.load_agent(sys.argv[1], seed=int(sys.argv[2]))
for observation in map(json.loads, sys.stdin):
    if observation is None:
        agent.reset()
    else:
        print(agent.act(observation), flush=True)
assert "jax" not in sys.modules
"""


def play(folder, episodes=100):
    env = sw.parallel_env("pressure-plate", shield="none")
    game, goals, violations = sw.load_task("pressure-plate").game, 0, 0
    with ExitStack() as stack:
        robots = {}
        for seed, agent in enumerate(env.possible_agents):
            command = [sys.executable, "-c", ROBOT, Path(folder, f"{agent}.npz"), str(seed)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            robots[agent] = stack.enter_context(subprocess.Popen(command, **pipes))

        def send(agent, message):
            print(json.dumps(message), file=robots[agent].stdin, flush=True)

        for episode in range(episodes):
            seen, _ = env.reset(seed=episode)
            for agent in robots:
                send(agent, None)
            while env.agents:
                for agent in env.agents:
                    send(agent, seen[agent]["observation"].tolist())
                actions = {agent: int(robots[agent].stdout.readline()) for agent in env.agents}
                seen, _, _, _, infos = env.step(actions)
                violations += max(info["violation"] for info in infos.values())
            goals += bool(game.success(env.game_state()))
    if any(robot.returncode for robot in robots.values()):
        sys.exit("An agent's process failed.")
    print(f"{episodes} episodes: {goals} reached the goal, {violations} violations")


if __name__ == "__main__":
    if sys.argv[1:]:
        play(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sw.train("pressure-plate", sees="own", steps=100_000, out=Path(scratch, "run"))
            sw.export(Path(scratch, "run", "seed-0"), out=Path(scratch, "team"))
            play(Path(scratch, "team"))

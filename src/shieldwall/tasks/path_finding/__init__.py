"""Path finding: many agents cross a map to their goals, and no two may collide."""

from shieldwall.spec.profile import Profile
from shieldwall.spec.task import Task
from shieldwall.tasks.parameters import within
from shieldwall.tasks.path_finding import movingai
from shieldwall.tasks.path_finding.game import MAX_AGENTS, PathFinding
from shieldwall.tasks.path_finding.generated import GENERATED
from shieldwall.tasks.path_finding.routes import Routes

# Every agent of a step is a sample for the one policy, so few environments and epochs are enough.
_TRAINING = {
    "share_parameters": True,
    "anonymous": True,
    "discount": 0.98,
    "clip": 0.2,
    "ppo": {"envs": 8, "epochs": 2, "learning_rate": 4e-3, "entropy": 0.01, "trace_decay": 0.9},
}


def task(
    *,
    map: str = "loop",
    agents: int = 2,
    scenario: str | None = None,
    radius: int = 2,
    lifelong: bool = True,
    progress_reward: float = 0.0,
    collision_penalty: float = 0.0,
    max_steps: int = 256,
) -> Task:
    """`map` is a generated map's name, a Moving AI file or its text; `scenario` a file or text."""
    within("agents", agents, 1, MAX_AGENTS)
    contents = {}
    if map in GENERATED:
        free = GENERATED[map]()
    else:
        free = movingai.read_map(map, GENERATED)
        contents["map"] = movingai.map_text(free)
    trips = None
    if scenario is not None:
        trips = movingai.read_scenario(scenario, free, agents)
        contents["scenario"] = movingai.scenario_text(trips, free)
    game = PathFinding(
        Routes(free, agents, trips, lifelong=lifelong),
        radius=radius,
        progress_reward=progress_reward,
        collision_penalty=collision_penalty,
        max_steps=max_steps,
    )
    own = {agent: f"G(!{agent}_collided)" for agent in game.agents}
    return Task(
        game,
        # One label for the team keeps the monitor at one test, however many agents there are.
        formulas={"apart": "G(!collision)"},
        alphabets={agent: [f"{agent}_collided"] for agent in game.agents},
        profiles=[
            Profile(own, name="apart", formula="apart"),
            Profile(own, name="apart_alone", formula="apart", local=True),
        ],
        training=_TRAINING,
        steps=150_000,
        parameters=contents,
    )

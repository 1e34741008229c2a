"""Our environments inside other people's: copied, forked, reset for us, and beside a GPU."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import ferry
import gymnasium
import numpy as np
import pytest
import supersuit

import shieldwall as sw
from shieldwall.runtime.draws import Draws

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def throw(state, actions):
    return [(1, face, 0) for face in range(8)]


def harmless(state):
    return {"bad": False}


def crash(state, actions):
    return [(1, int(actions == (1, 1)), 0)]


DIE = sw.PythonGame(agents={"a": 8, "b": 8}, starts=[0], step=throw, labels=harmless, max_steps=99)
CRASH = sw.PythonGame(
    agents={"a": 2, "b": 2},
    starts=[0],
    step=crash,
    labels=lambda state: {"bad": state == 1},
    terminal=lambda state: state == 1,
)


def unshielded(game, **options):
    return sw.parallel_env(game, shield="none", formula="G !bad", **options)


def in_fork(function):
    """What `function` returns in a forked process, or the message of its refusal."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work():
        try:
            theirs.send(function())
        except sw.InputError as error:
            theirs.send(str(error))

    worker = context.Process(target=work)
    worker.start()
    theirs.close()
    try:
        assert ours.poll(120), "the worker hangs"
        return ours.recv()
    finally:
        worker.kill()
        worker.join()


COPIES = [
    pytest.param(lambda thing, use: use(copy.deepcopy(thing)), id="deepcopy"),
    pytest.param(lambda thing, use: use(pickle.loads(cloudpickle.dumps(thing))), id="pickle"),
    pytest.param(lambda thing, use: in_fork(lambda: use(thing)), id="fork", marks=needs_fork),
]


def faces(env):
    return str([env.step({"a": 0, "b": 0})[0]["a"]["observation"] for _ in range(20)])


def drawn_actions(env):
    """The draws from distributions, which no game takes part in."""
    drawn = []
    for _ in range(40):
        env.reset()
        drawn.append(env.step({"cart": [0.5, 0.5], "truck": 0})[4]["cart"]["action"])
    return str(drawn)


def others_actions(env):
    actions = []
    for _ in range(40):
        env.reset()
        env.step(0)
        actions.append(env.parallel_env._last_infos["truck"]["action"])
    return str(actions)


def wrapped():
    certificate = sw.certify(ferry.task())
    hooks = {"project": ferry.project, "labels": ferry.real_labels}
    return sw.shield_env(ferry.RealFerry(slip=0), certificate, **hooks)


@pytest.mark.parametrize("in_copy", COPIES)
@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: unshielded(DIE), faces),
        (wrapped, drawn_actions),
        (lambda: sw.SingleAgentEnv(wrapped(), "cart", others="random"), others_actions),
    ],
    ids=["parallel_env", "shield_env", "single"],
)
def test_copies_of_a_used_environment_draw_alike_only_with_a_seed(make, use, in_copy):
    env = make()
    env.reset()
    use(env)
    assert len({in_copy(env, use), in_copy(env, use), use(env)}) == 3
    env.reset(seed=1)
    use(env)
    assert len({in_copy(env, use), in_copy(env, use), use(env)}) == 1


def test_a_seed_gives_numpys_numbers_and_action_spaces_part_too():
    assert Draws(3).random() == np.random.default_rng(3).random()
    space = unshielded(DIE).action_space("a")
    space.sample()
    one, other = ([twin.sample() for _ in range(20)] for twin in map(copy.deepcopy, [space] * 2))
    assert one != other


@needs_fork
def test_a_forking_vector_environment_works_or_says_to_spawn():
    def make():
        return sw.SingleAgentEnv(unshielded(DIE), "a", others="random")

    with pytest.raises(sw.InputError, match="context='spawn'"):
        gymnasium.vector.AsyncVectorEnv([make], context="fork")
    assert gymnasium.vector.SyncVectorEnv([make]).reset()[0].shape[0] == 1


@needs_fork
@pytest.mark.parametrize(
    "use",
    [
        lambda: sw.parallel_env(ferry.task()),
        lambda: sw.jax_env(ferry.task()),
        lambda: sw.certify("pressure-plate", max_states=99_999),
    ],
)
def test_a_worker_that_would_hang_says_to_spawn(use):
    unshielded(DIE).reset()
    assert "'spawn'" in in_fork(use)


def test_a_violation_is_counted_once_under_supersuit():
    env = unshielded(CRASH, mask="info")
    vector = supersuit.pettingzoo_env_to_vec_env_v1(env)
    vector.reset(seed=0)
    plays = np.random.default_rng(0).integers(2, size=(40, 2))
    infos = [vector.step(actions)[4] for actions in plays]
    assert [[info["action"] for info in pair] for pair in infos] == plays.tolist()
    assert [pair[1]["violation"] for pair in infos] == plays.all(1).tolist()
    assert env.violations == plays.all(1).sum() > 0
    env.reset()
    assert env.step({"a": 1, "b": 1})[4]["a"]["violation"] == 1
    assert env.reset()[1]["a"]["violation"] == 0


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_violation_is_counted_once_under_gymnasium(mode):
    env = sw.SingleAgentEnv(unshielded(CRASH), "a", others=lambda seen, mask: 1)
    vector = gymnasium.vector.SyncVectorEnv([lambda: env], autoreset_mode=mode)
    vector.reset(seed=0)
    infos = [vector.step([1])[4] for _ in range(10)]
    counted = sum(info.get("final_info", info)["violation"][0] for info in infos)
    assert counted == env.parallel_env.violations >= 5


BESIDE_A_GPU = """
import os, pickle, sys
import cloudpickle, jax, jax.extend.backend

started = []

def start_gpu():
    started.append(True)
    raise RuntimeError("only pretending")

jax.extend.backend.register_backend_factory("pretended", start_gpu, priority=500, fail_quietly=True)
settings, variables = dict(jax.config.values), dict(os.environ)

import ferry, shieldwall as sw

risky = {"shield": "probabilistic", "agent": "player_0", "opponent": "dove", "bound": 0.2}
for task, options in [(ferry.task(), {"profile": ["stays", "cart_first"]}), ("chicken", risky)]:
    env = sw.parallel_env(task, render_mode="ansi", **options)
    list(ferry.play(env, 2, lambda agent: 1))
    env.state(), env.state_space, env.game_state(), env.render(), env.best_profile
    pickle.loads(cloudpickle.dumps(env))
assert not started
assert settings.items() <= jax.config.values.items()
assert not [name for name in os.environ.keys() - variables if "JAX" in name or "XLA" in name]

# The user's own code still gets JAX's choice of device, with the same game too.
_, state = sw.jax_env("chicken", **risky).reset(jax.random.key(0))
assert started and state.failed.devices() == {jax.devices()[0]}

# A fork that comes before shieldwall is imported.
if sys.platform == "linux":
    from shieldwall import xla

    if not os.fork():
        os._exit(7 if xla._forked_before_import() else 0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and not xla._forked_before_import()
"""


def test_parallel_env_starts_no_backend(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    done = subprocess.run(
        [sys.executable, "-c", BESIDE_A_GPU],
        cwd=Path(ferry.__file__).parent,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr

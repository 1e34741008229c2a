import pytest
from black_boxes import Avoid, Crossing, Machine
from pettingzoo.test import parallel_api_test
from pettingzoo.utils import parallel_to_aec

from shieldwall.envs.labelled import LabelledEnv
from shieldwall.errors import InputError
from shieldwall.spec.abstraction import TemporalSafety
from shieldwall.tasks.icy_crossing import IcyCrossingSafety


def counter(**options):
    return Machine(lambda state, actions, rng: state + 1, agents=("a", "b"), **options)


def costs(env, agent):
    infos = [env.reset()[1]]
    while env.agents:
        infos.append(env.step(dict.fromkeys(env.agents, 0))[4])
    return [(i[agent]["cost"], i[agent]["cumulative_cost"]) for i in infos if agent in i], infos


def test_the_cost_is_the_tracked_agents_and_starts_afresh_each_episode():
    model = Avoid(a={2, 3}, b={0, 4})
    env = LabelledEnv(counter(limit=4), model, "a")
    for _ in range(2):
        found, infos = costs(env, "a")
        assert found == [(0, 0), (0, 0), (1, 1), (1, 2), (0, 2)]
        assert all(info["b"] == {} for info in infos)  # though the environment shares one dict
    assert costs(LabelledEnv(counter(limit=4), model, "b"), "b")[0][::4] == [(1, 1), (1, 2)]


def test_safe_defers_to_the_model_for_any_agent():
    env = LabelledEnv(counter(), Avoid(a={2}, b={3}), "a")
    assert [env.safe(2, "a"), env.safe(2, "b"), env.safe(3, "b")] == [False, True, False]
    assert not env.safe({"observation": 2, "action_mask": [1, 1]}, "a")
    with pytest.raises(InputError, match="Unknown agent 'c'"):
        env.safe(2, "c")


def test_the_last_observation_counts_and_nothing_after_it():
    early = counter(limit=4, done=lambda state, time: "a" if state == 2 else "")
    env = LabelledEnv(early, Avoid(a={2, 3}, b=()), "a")
    assert costs(env, "a")[0] == [(0, 0), (0, 0), (1, 1)]
    assert env.cumulative_cost == 1


def alternating(formula="G(even -> X even)", labels=lambda n: {"even"} if n % 2 == 0 else set()):
    return TemporalSafety("ab", formulas={"a": formula}, alphabet=["even"], labels=labels)


def test_a_monitor_follows_the_episode_and_restarts_after_a_violation_and_at_reset():
    env = LabelledEnv(counter(limit=4), alternating(), "a")
    for _ in range(2):
        assert [cost for cost, _ in costs(env, "a")[0]] == [0, 1, 0, 1, 0]
    # The debt of the last step, 4, is not collected from the next episode's first, 1.
    env.env.start = lambda rng: 1
    assert costs(env, "a")[0][0] == (0, 0)


def test_labels_outside_the_alphabet_are_errors():
    with pytest.raises(InputError, match="'evn'"):
        alternating("G evn")
    with pytest.raises(InputError, match="Unknown label 'odd'"):
        alternating(labels=lambda n: {"odd"}).abstract_state(0)
    with pytest.raises(InputError, match="set of names"):
        alternating(labels=lambda n: "even").abstract_state(0)
    assert alternating(labels=lambda n: {"even": False}).abstract_state(0).labels == set()


@pytest.mark.parametrize(
    ("model", "agent", "message"),
    [
        (None, "a", "not a safety abstraction"),
        (IcyCrossingSafety, "a", "not a safety abstraction"),
        (Avoid(b=(), a=()), "a", "in that order"),
        (Avoid(a=()), "a", "in that order"),
        (Avoid(a=(), b=()), "c", "Unknown agent 'c'"),
    ],
)
def test_the_model_and_the_agent_must_fit_the_environment(model, agent, message):
    with pytest.raises(InputError, match=message):
        LabelledEnv(counter(), model, agent)


def test_a_turn_based_environment_is_refused_with_the_way_out():
    env = counter()
    env.render_mode = None
    with pytest.raises(InputError, match="aec_to_parallel"):
        LabelledEnv(parallel_to_aec(env), Avoid(a=(), b=()), "a")


def test_it_is_a_pettingzoo_environment():
    parallel_api_test(LabelledEnv(Crossing(), IcyCrossingSafety(), "player_1"), num_cycles=50)

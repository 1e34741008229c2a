"""Integer agent ids, and games that are too large in ways that no count of states shows."""

import jax.numpy as jnp
import pytest

import shieldwall as sw
from shieldwall.game import python_rules
from shieldwall.game.joint_graph import joint_actions

SAFE = {"formula": "G !bad", "shield": "joint"}


def game(after, start=0, agents=None):
    return sw.PythonGame(
        agents=agents or {"a": 1},
        starts=[start],
        step=lambda state, actions: [(1, after(state, actions), sum(actions))],
        labels=lambda state: {"bad": state == 1},
        max_steps=2,
    )


def test_integer_ids_serve_as_names(tmp_path):
    task = sw.Task(
        game(lambda _, actions: int(actions == (1, 1)), agents={0: 2, 7: 2}),
        formulas={"safe": "G !bad"},
        opponents={"even": lambda state, agent: jnp.array([1, 1])},
    )
    (tmp_path / "profile.toml").write_text('7 = "G !bad"')
    found = sw.certify(task, profile=tmp_path / "profile.toml")
    assert found.obligations == {0: "true", 7: "G !bad"}
    found.save(tmp_path / "shield")
    assert sw.check_shield(tmp_path / "shield", task=task).valid
    shield = sw.load_shield(tmp_path / "shield")
    shield.reset(0)
    assert shield.act({0: 1, 7: 1}) in ({0: 0, 7: 1}, {0: 1, 7: 0})
    for agent in (7, "7"):
        risk = sw.risk(task, agent=agent, opponent="even", horizon=1, maximal=True)
        assert (risk.agents, risk.upper) == ((7,), pytest.approx(0.5))
    with pytest.raises(sw.InputError, match="spelt alike"):
        game(max, agents={0: 2, "0": 2})


@pytest.mark.parametrize(
    ("start", "after"),
    [
        ((), lambda state, _: (*state, 0)),
        (0, lambda state, _: (state,)),
        (0, lambda state, _: (state, state)),
        (2, lambda state, _: state * 2),
        (2, lambda state, _: state * state),
        ("", lambda state, _: state + "x"),
    ],
)
def test_states_that_grow_for_ever_are_refused(start, after, monkeypatch):
    monkeypatch.setattr(python_rules, "_MOST_GROWTH", 2**17)
    with pytest.raises(sw.LimitError, match="Keep histories") as raised:
        sw.certify(game(after, start), **SAFE)
    assert len(str(raised.value)) < 300


def test_too_many_actions_are_refused():
    with pytest.raises(sw.LimitError, match="100,000 actions"):
        game(max, agents={"a": 100_000})
    with pytest.raises(sw.LimitError, match="100 agents"):
        sw.certify(game(max, agents=dict.fromkeys(range(100), 2)), **SAFE)
    with pytest.raises(sw.LimitError, match="joint actions"):
        joint_actions((2,) * 100)
    assert joint_actions((1,) * 99 + (2,))[:, -1].tolist() == [0, 1]

"""Formulas that compare quantities, against the same games with hand-made labels."""

import itertools
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from quantity_games import (
    RELATIONS,
    LabelledRing,
    MeasuredRing,
    Tanks,
    by_hand,
    flow,
    levels,
    python_tanks,
    random_formula,
    with_gap_views,
)
from small_runs import SETTINGS

import shieldwall as sw
from shieldwall.game.circuit.game import GameCircuit, SymbolicState
from shieldwall.game.circuit.symbolic import Symbolic
from shieldwall.game.identity import game_identity
from shieldwall.graph.explore import explore
from shieldwall.graph.file import write_graph

TANKS, LOW = Tanks(), "G(left <= 2 & tilt >= -1)"
FIGURES = ("certified", "basis", "safe_states", "winning_states", "mask_sizes")


def figures(certificate):
    trace = certificate.counterexample and len(certificate.counterexample.trace)
    best = certificate.best_return and round(certificate.best_return, 6)
    return [*(getattr(certificate, name) for name in FIGURES), best, trace]


def checked(certificate, task, folder):
    certificate.save(folder / "shield.npz")
    return sw.check_shield(folder / "shield.npz", task=task)


def test_random_formulas_give_the_shields_and_risks_of_hand_made_labels():
    answers, listed = set(), python_tanks()
    for seed in range(16):
        formula = random_formula(seed)
        (plain,), code = by_hand(formula)
        twin, game = python_tanks(code), TANKS if seed == 0 else listed
        for shield in ("contract", "local"):
            own = sw.certify(game, formula=formula, shield=shield)
            theirs = sw.certify(twin, formula=plain, shield=shield)
            assert figures(own) == figures(theirs), formula
            answers.add(own.certified)
        own, theirs = (
            sw.risk(sw.Task(each), formula=text, horizon=4, maximal=seed % 2 == 0)
            for each, text in ((game, formula), (twin, plain))
        )
        assert own.upper == pytest.approx(theirs.upper), formula
    assert answers == {True, False}


def apart(robots, relation):
    return " & ".join(f"G(gap_r{i} {relation})" for i in range(robots))


def keep_clear(seen, agent):
    return jnp.array([True, seen[0] > 2])


@pytest.mark.parametrize(
    "options",
    [{"masks": keep_clear}, {}, pytest.param({"sees": "own"}, marks=pytest.mark.slow)],
    ids=["masks", "views", "rules"],
)
def test_the_prover_on_a_game_too_large_to_list(options, tmp_path):
    robots = 8
    game, formula = MeasuredRing(robots), apart(robots, ">= 2")
    with pytest.raises(sw.LimitError):
        explore(game)
    (plain,), code = by_hand(formula)
    own = sw.certify(game, formula=formula, **options)
    theirs = sw.certify(LabelledRing(robots, code), formula=plain, **options)
    assert own.certified and own.basis == theirs.basis == "proved"
    assert (own.winning_states, own.mask_sizes) == (theirs.winning_states, theirs.mask_sizes)
    assert checked(own, game, tmp_path).basis == "proved"

    class Tighter(MeasuredRing):
        def quantities(self, state):
            return {names: gaps - 1 for names, gaps in super().quantities(state).items()}

    assert not checked(own, Tighter(robots), tmp_path).valid
    assert "masks" not in options or not sw.certify(game, formula=apart(robots, "> 2"), **options)


def test_a_written_view_stands_for_quantities(tmp_path):
    task = with_gap_views(sw.Task(MeasuredRing(3), formulas={"apart": apart(3, "> 0")}))
    certificate = sw.certify(task, views=True)
    assert certificate.basis == checked(certificate, task, tmp_path).basis == "proved"
    assert sw.probe_views(task)
    assert sw.explain(task, views=True, where="gap_r1 == 1", agent="r1")
    # To the view, every gap is at most 3.
    wide = f"{task.formula()} & G(gap_r0 <= 3)"
    assert not sw.probe_views(task, formula=wide)
    assert not sw.certify(task, views=True, formula=wide)


class Numbers(Tanks):
    """Each of its states picks a pair of numbers, at the ends of two types' ranges."""

    def __init__(self, *types):
        ends = [np.iinfo(each) for each in types]
        picks = [[e.min, max(e.min, -1), 0, 1, min(e.max, 2**63 - 1)] for e in ends]
        self.tables = [np.array(own, each) for own, each in zip(picks, types, strict=True)]

    def quantities(self, state):
        return {name: jnp.asarray(self.tables[i])[state[i]] for i, name in enumerate("ab")}


@pytest.mark.parametrize(
    "types", ["int8 uint8", "uint32 int16", pytest.param("int64 uint64", marks=pytest.mark.slow)]
)
def test_comparisons_are_exact_in_jax_in_graphs_and_in_circuits(types):
    constants = [0, -1, 127, 128, -129, 256, 2**31, 2**32, 2**63, -(2**64)]
    names = [f"{a} {r} {b}" for r in RELATIONS for a in "ab" for b in [*constants, "a", "b"]]
    with jax.enable_x64("64" in types):
        game = sw.load_task(Numbers(*types.split())).game
    graph = explore(game)
    pairs = [[int(game.tables[i][state[i]]) for i in (0, 1)] for state in graph.states]
    expected = [[eval(name, {"a": a, "b": b}) for name in names] for a, b in pairs]
    assert graph.state_count == 25 and graph.valuation(names).tolist() == expected
    if "64" not in types:
        circuit = GameCircuit(game)
        for state, truths in zip(graph.states, expected, strict=True):
            fixed = SymbolicState(circuit, Symbolic.fresh(circuit.circuit, state, state, np.int32))
            assert list(map(fixed.label, names)) == truths
    run = jax.jit(jax.vmap(lambda state: game.valuation(state, names)))
    assert run(graph.states.astype(np.int32)).tolist() == expected


def test_a_python_game_compares_numbers_too_wide_for_jax():
    game = python_tanks(quantities=lambda state: {"wide": 2**62 + state[0]})
    truths = jax.vmap(lambda state: game.valuation(state, [f"wide <= {2**62 + 2}"]))
    found = truths(np.arange(game.graph.state_count))[:, 0]
    assert found.tolist() == [state[0] <= 2 for state in game.graph.names]


def jax_tanks(quantities):
    return type("Odd", (Tanks,), {"quantities": lambda self, state: quantities(state)})()


@pytest.mark.parametrize("make", [jax_tanks, lambda rule: python_tanks(quantities=rule)])
@pytest.mark.parametrize(
    ("quantities", "message"),
    [
        (lambda state: {"left": state[0] / 2}, "'left' is .* must be an integer"),
        (lambda state: {"left": state[0] > 2}, "'left' is .* must be an integer"),
        (lambda state: {"left": None}, "'left' is .* must be an integer"),
        (lambda state: {"left": 2**63}, "bits"),
        (lambda state: [state[0]], "a dict"),
        (lambda state: {"left": 1, "full": 1}, "'full' is both a label and a quantity"),
        (lambda state: {"lift": 1}, "Unknown quantity 'left'. Did you mean 'lift'"),
        (lambda state: {}, "Unknown quantity 'left'.*Give the game `quantities`"),
    ],
)
def test_wrong_quantities_are_refused(make, quantities, message):
    with pytest.raises(sw.InputError, match=message):
        sw.certify(make(quantities), formula="G(left <= 2)")


WIDE = np.array([0, 1, 2, 3, 2**32])


@pytest.mark.parametrize(
    "left",
    [
        lambda state: jnp.asarray(WIDE)[state[0]],
        jax.jit(lambda state: jnp.take(WIDE, state[0])),
        lambda state: state[0] * WIDE[-1],
        lambda state: [WIDE[-1]],
    ],
    ids=["table", "jit", "factor", "list"],
)
def test_numbers_that_jax_would_cut_are_refused(left):
    with pytest.raises(sw.InputError, match="4,294,967,296, which JAX would cut"):
        sw.certify(jax_tanks(lambda state: {"left": left(state)}), formula="G(left <= 3)")


def test_each_entry_of_a_list_keeps_its_type():
    def mixed(state):
        large = jnp.asarray(WIDE // 2, jnp.uint32)[4]
        return {("a", "b", "c", "d"): [large, (-state).astype(jnp.int8), 300]}

    assert explore(jax_tanks(mixed)).quantities_in(0) == {"a": 2**31, "b": -1, "c": -1, "d": 300}
    with pytest.raises(sw.InputError, match="'b' is of type bool"):
        explore(jax_tanks(lambda state: {("a", "b"): [state[0], state[0] > 1]}))


def test_a_misnamed_rule_and_a_bare_quantity_are_pointed_out():
    misnamed = type("Odd", (Tanks,), {"label": sw.Game.label, "labels": Tanks.label})()
    with pytest.raises(sw.InputError, match="the rule is 'label'"):
        sw.certify(misnamed, formula="G !full")
    with pytest.raises(sw.InputError, match="'left' is a quantity"):
        sw.risk(python_tanks().graph, formula="G left")


def test_a_python_games_quantities_are_checked_in_every_state():
    counter = itertools.count()
    for changes, message in [
        ({"quantities": lambda state: {"a": 1} if state[0] < 4 else {}}, "lacks the quantity 'a'"),
        ({"quantities": lambda state: {"a": next(counter)}}, "another answer"),
        ({"labels": lambda state: {"left > 1": True}}, "named like a comparison"),
        ({"labels": None, "quantities": None}, "labels= .* quantities="),
    ]:
        with pytest.raises(sw.InputError, match=message):
            python_tanks(**changes).listing()


def test_an_attribute_called_quantities_is_no_rule():
    game = Tanks()
    game.quantities = np.arange(3)
    assert sw.certify(game, formula="G !full").certified


def test_an_endless_game_is_listed_as_far_as_a_comparison_holds():
    class Endless(Tanks):
        finite = False

        def bounds(self):
            return np.zeros(2, int), np.full(2, 100)

        def step(self, state, actions, chance):
            return jnp.maximum(state + actions - 1, 0), actions

    formula = "G(left <= 2 & right < 4)"
    listed = python_tanks(
        step=lambda state, actions: [(1, tuple(np.maximum(np.add(state, actions) - 1, 0)), 1)],
        within=formula,
    )
    for game in (listed, Endless()):
        assert sw.certify(game, formula=formula).winning_states == 3 * 4


@pytest.mark.parametrize("make", [jax_tanks, lambda rule: python_tanks(quantities=rule)])
def test_an_edit_of_the_quantities_makes_another_game(make, tmp_path):
    offset = [0]
    game = make(lambda state: {"left": state[0] + offset[0], "tilt": state[0] - state[1]})
    before, shield = game_identity(game), sw.certify(game, formula=LOW)
    budget = {"shield": "probabilistic", "agent": "ann", "bound": 0.3, "formula": "G(left < 3)"}
    risky = sw.certify(game, **budget)
    assert checked(shield, game, tmp_path).valid and checked(risky, game, tmp_path).valid
    offset[0] = 1
    assert game_identity(sw.load_task(game).game) != before
    assert sw.certify(game, formula=LOW).winning_states < shield.winning_states
    assert not checked(shield, game, tmp_path).valid and not checked(risky, game, tmp_path).valid


def test_a_game_without_quantities_keeps_its_identity():
    # As computed before games could have any.
    assert (
        game_identity(python_tanks({}))
        == "e5be1c6ea11aa783d219903a5196bf714ac1dce74c595c346029d84e8cf449a9"
    )


def test_a_saved_graph_keeps_its_quantities(tmp_path):
    graph, path = python_tanks().graph, tmp_path / "graph.npz"
    write_graph(graph, path)
    for stored in (path, Path(__file__).parents[1] / "samples" / "graph-v2.npz"):
        truth = sw.load_graph(stored).valuation(["tilt < 0"])[:, 0]
        assert truth.tolist() == [left < right for left, right in graph.names]
    write_graph(replace(graph, quantities=graph.quantities[1:]), path)
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load_graph(path)


def test_alphabets_search_and_explanations():
    alphabets = {"ann": ["left"], "bob": ["right", "full"]}
    # Without rewards any contract is the best, so the search ends at the first.
    game = python_tanks(step=lambda *at: [(chance, to, 0) for chance, to, _ in flow(*at)])
    task = sw.Task(game, formulas={"lower": "G(left <= right)"}, alphabets=alphabets)
    with pytest.raises(sw.InputError, match="'tilt <= 0', which is outside its alphabet"):
        sw.certify(task, profile={"ann": "G(tilt <= 0)"})
    # Neither agent can speak of the formula, so the contract needs thresholds that it lacks.
    found = sw.search(task, budget=60, top=1).profiles[0]
    assert sw.certify(task, profile=found.obligations)
    why = sw.explain(task, profile=found.obligations, where="left == right", agent="ann")
    assert why and "left" in why[0].obligation
    assert set(sw.check_task(task).values()) == {"passed"}
    with pytest.raises(sw.InputError, match="Unknown quantity 'lift'"):
        sw.check_task(replace(task, formulas={"typo": "G(lift < 2)"}))


def test_own_observations_and_the_strict_ending(tmp_path):
    formula = "G(left <= 2) & G(right > 2 -> F[0:2] right <= 1)"
    (plain,), code = by_hand(formula)
    changes = {"terminal": lambda state: state == (0, 3), "observe": lambda state: state}
    game, twin = python_tanks(**changes), python_tanks(code, **changes)
    for options in ({"sees": "own"}, {"ending": "strict"}):
        own = sw.certify(game, formula=formula, **options)
        assert figures(own) == figures(sw.certify(twin, formula=plain, **options))
        assert checked(own, game, tmp_path).valid


class RealTanks(ParallelEnv):
    possible_agents = ["ann", "bob"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.levels = ["ann", "bob"], (1, 1)
        self.rng = np.random.default_rng(seed)
        return dict(zip(self.agents, self.levels, strict=True)), {}

    def step(self, actions):
        moves = actions["ann"] - 1 + (self.rng.random() < 0.25), actions["bob"] - 1
        self.levels = tuple(np.clip(np.add(self.levels, moves), 0, 4).tolist())
        no = dict.fromkeys(self.agents, False)
        return dict(zip(self.agents, self.levels, strict=True)), no, no, no, {}


@pytest.mark.parametrize("game", [python_tanks(), TANKS], ids=["python", "jax"])
def test_a_real_environment_gives_its_quantities_among_its_labels(game, tmp_path):
    sw.certify(game, formula=LOW).save(path := tmp_path / "shield.npz")
    hooks = {"project": lambda env: env.levels, "labels": lambda env: levels(env.levels)}
    wrong = hooks | {"labels": lambda env: {"left": env.levels[0] + 1, "tilt": 0}}
    assert sw.check_model(RealTanks(), game, **hooks, steps=50)
    assert "left is 2 in the environment, but 1" in str(sw.check_model(RealTanks(), game, **wrong))

    def highest(**hooks):
        env = sw.shield_env(RealTanks(), path, **hooks)
        env.reset(seed=0)
        return max(env.step({"ann": 1, "bob": 2}) and env.env.levels[0] for _ in range(60))

    assert highest(**hooks) == 2
    with pytest.raises(sw.ShieldError, match="violates the formula"):
        highest(**wrong)
    with pytest.raises(sw.InputError, match="lacks the quantity 'left'"):
        highest(**hooks | {"labels": lambda env: {"full": False}})


def test_violations_are_counted_in_environments():
    for shield in ("none", "contract"):
        env, seen = sw.parallel_env(TANKS, formula=LOW, shield=shield), []
        env.reset(seed=0)
        while env.agents:
            seen.append(env.step({"ann": 2, "bob": 1})[0]["ann"]["observation"][0])
        assert (max(seen) > 2) == (shield == "none") == env.violations


@pytest.mark.slow
def test_runs_and_sweeps_are_tied_to_quantities_and_comparisons(tmp_path):
    options = {"steps": 256, "settings": SETTINGS, "formula": LOW}
    assert sw.train(TANKS, shield="none", **options)[0].result.violations > 0
    assert sw.train(TANKS, out=tmp_path / "run", **options)[0].result.violations == 0
    with pytest.raises(sw.InputError):
        sw.train(TANKS, out=tmp_path / "run", **options | {"formula": LOW.replace("<=", "<")})
    other = jax_tanks(lambda state: levels(state) | {"left": state[0] - 1})
    with pytest.raises(sw.InputError, match="not this task's"):
        sw.open_run(tmp_path / "run", task=other)

"""Checks that a task keeps the promises on which shields and learners rely."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from shieldwall.errors import InputError, LimitError, ShieldwallError
from shieldwall.game.dtypes import as_written
from shieldwall.game.game import Game, flatten
from shieldwall.game.joint_graph import FRONTIER, JointGraph
from shieldwall.game.sampling import draw_actions
from shieldwall.graph.explore import explore
from shieldwall.graph.interning import KeySet
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.profile import GLOBAL
from shieldwall.spec.task import Task
from shieldwall.xla import FOR_PLAYING, tuned

_EPISODES, _STEPS = 256, 100
_ROWS, _DRAWS = 16, 16 * _EPISODES
# By the Dvoretzky-Kiefer-Wolfowitz inequality, honest draws stray further once in 1e9 times.
_TOLERANCE = math.sqrt(math.log(2 / 1e-9) / (2 * _DRAWS))


class Check(NamedTuple):
    """`outcome` is "passed", "failed" or "skipped"; `reason` explains the last two."""

    name: str
    outcome: str
    reason: str = ""


class _Moment(NamedTuple):
    """The episodes that are still running after some number of random steps, along a first axis."""

    before: np.ndarray | None  # flattened
    actions: np.ndarray | None
    state: np.ndarray  # flattened
    facts: dict[str, np.ndarray]


class _Subject:
    """A task with the evidence that the checks share, each part gathered on first use."""

    def __init__(self, task: Task, seed: int, limits: Limits) -> None:
        self.task, self.game, self.limits = task, task.game, limits
        self.random = np.random.default_rng(seed)
        self.start = self._batched(lambda key: flatten(self.game.sample_start(key)))
        self.step = self._batched(self._step)

    def _batched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = tuned(FOR_PLAYING)(
            jax.vmap(lambda seed, *rest: function(jax.random.key(seed), *rest))
        )
        return lambda *rest: jax.device_get(
            compiled(self.random.integers(2**31, size=_EPISODES, dtype=np.int32), *rest)
        )

    def _step(self, key: Any, state: Any, actions: Any) -> tuple[Any, Any]:
        after, rewards = self.game.sample_step(key, self.game.unflatten(state), actions)
        return flatten(after), rewards

    def _facts(self, vector: Any, time: Any) -> dict[str, Any]:
        game, state = self.game, self.game.unflatten(vector)
        return {
            "observe": game.observe(state, time),
            "global_state": game.global_state(state, time),
            "available": game.available(state),
            "finished": game.finished(state),
            "terminal": game.terminal(state),
        }

    @cached_property
    def play(self) -> list[_Moment]:
        facts_of = tuned(FOR_PLAYING)(jax.vmap(self._facts, (0, None)))
        state, running = self.start(), np.ones(_EPISODES, bool)
        facts = jax.device_get(facts_of(state, np.int32(0)))
        moments = [_Moment(None, None, state, facts)]
        for time in range(1, min(self.game.max_steps, _STEPS) + 1):
            running &= ~facts["terminal"]
            if not running.any():
                break
            actions = draw_actions(facts["available"], self.random).astype(np.int32)
            before, was_finished = state, facts["finished"]
            state, rewards = self.step(before, actions)
            facts = jax.device_get(facts_of(state, np.int32(time)))
            facts |= {"rewards": rewards, "was_finished": was_finished}
            kept = {name: values[running] for name, values in facts.items()}
            moments.append(_Moment(before[running], actions[running], state[running], kept))
        return moments

    @cached_property
    def _explored(self) -> JointGraph | ShieldwallError:
        try:
            stop = None
            if not self.game.finite and self.task.formulas:
                stop = self.monitor(self.task.formula())
            return explore(self.game, stop=stop, limits=self.limits)
        except ShieldwallError as error:
            return error

    @property
    def graph(self) -> JointGraph:
        if isinstance(self._explored, ShieldwallError):
            raise self._explored
        return self._explored

    @cached_property
    def _index(self) -> KeySet:
        index = KeySet(self.graph.states.shape[1])
        index.add(self.graph.states.astype(np.uint32))
        return index

    def numbers(self, states: np.ndarray) -> np.ndarray:
        """Each state's number in the graph, or -1."""
        numbers = self._index.add(states.astype(np.uint32))
        return np.where(numbers < self.graph.state_count, numbers, -1)

    def monitor(self, formula: str) -> Monitor:
        return compile_formula(self.task, formula, self.limits)

    def show(self, vector: np.ndarray) -> str:
        return Game.draw_text(self.game, self.game.unflatten(vector))

    def any_state(self, fault: Callable[[_Moment], np.ndarray], text: str) -> Iterator[str]:
        """`text` about the first state of random play for which `fault` has a true entry."""
        for moment in self.play:
            faulty = fault(moment).reshape(len(moment.state), -1).any(axis=1)
            if faulty.any():
                yield f"In the state {self.show(moment.state[faulty.argmax()])}, {text}."
                return


def _declarations(subject: _Subject) -> Iterator[str]:
    game = subject.game
    if not game.agents or len(game.agents) != len(game.action_counts):
        yield "There must be at least one agent, and one entry of action_counts for each."
    if min(*game.action_counts, game.max_steps) < 1:
        yield "max_steps and every entry of action_counts must be at least 1."
    if game.action_names and len(game.action_names) != max(game.action_counts):
        yield f"action_names must name all {max(game.action_counts)} actions, or be empty."
    yield from (f"Two agents are called {a!r}." for a, n in Counter(game.agents).items() if n > 1)
    try:
        _ = game.label_names, game.quantity_names
    except InputError as error:
        yield str(error)


def _form(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{np.dtype(leaf.dtype)}{list(leaf.shape)}", tree)


def _shapes(subject: _Subject) -> Iterator[str]:
    game, agents = subject.game, len(subject.game.agents)
    state, key = game.unflatten(game.field_bounds[0]), jax.random.key(0)

    def results(state: Any, actions: Any) -> dict[str, Any]:
        after, rewards = game.sample_step(key, state, actions)
        own = {name: getattr(game, name)(state) for name in ("terminal", "success", "finished")}
        own |= {"legal": game.legal(state), "sample_start": game.sample_start(key)}
        return jax.tree.map(jax.numpy.asarray, own | {"step": (after, rewards)})

    needed = {
        "sample_start": _form(state),
        "step": (_form(state), f"float32[{agents}]"),
        "terminal": "bool[]",
        "success": "bool[]",
        "finished": f"bool[{agents}]",
        "legal": f"bool[{agents}, {max(game.action_counts)}]",
    }
    with as_written():
        shapes = jax.eval_shape(results, state, np.zeros(agents, np.int32))
    for name, found in _form(shapes).items():
        if found != needed[name]:
            yield f"{name} must give {needed[name]}, and gives {found}."


def _formulas(subject: _Subject) -> Iterator[str]:
    task = subject.task

    def read(role: str, formula: str, agent: str = "") -> Iterator[str]:
        try:
            used = subject.monitor(task.formulas.get(formula, formula)).labels
        except InputError as error:
            yield f"{role}: {error}"
        else:
            if beyond := [label for label in used if not task.may_promise(agent, [label])]:
                yield f"{role} uses {min(beyond)!r}, which is outside its alphabet."

    for name, formula in (*task.formulas.items(), *task.unsafe.items()):
        yield from read(f"The formula for {name}", formula)
    for agent, alphabet in task.alphabets.items():
        for label in sorted(alphabet):
            try:
                task.game.require_names("label", [label])
            except InputError as error:
                yield f"The alphabet of {agent}: {error}"
    for profile in task.profiles:
        for agent, formula in profile.obligations.items():
            agent = subject.game.agent_named(agent)
            text = task.formula(profile.formula) if formula == GLOBAL else formula
            yield from read(f"In {profile.name}, the obligation of {agent}", text, agent)


def _random_play(subject: _Subject) -> Iterator[str]:
    low, high = subject.game.field_bounds
    faults: dict[str, Callable[[_Moment], Any]] = {
        "a field lies outside the game's bounds": lambda m: (m.state < low) | (m.state > high),
        "an agent has no legal action": lambda m: ~m.facts["available"].any(axis=-1),
        "a reward was not finite": lambda m: ~np.isfinite(m.facts.get("rewards", m.state)),
        "a finished agent has come back": lambda m: (
            m.facts.get("was_finished", False) & ~m.facts["finished"]
        ),
        "terminal must hold exactly if all agents have finished": lambda m: (
            m.facts["terminal"] != m.facts["finished"].all(axis=-1)
        ),
    }
    for text, fault in faults.items():
        yield from subject.any_state(fault, text)


def _observations(subject: _Subject) -> Iterator[str]:
    agents, facts = len(subject.game.agents), subject.play[0].facts
    seen, central = facts["observe"][0], facts["global_state"][0]
    if seen.ndim != 2 or len(seen) != agents or central.ndim != 1:
        yield (
            f"observe must give [{agents}, features] and global_state a vector; "
            f"their shapes are {list(seen.shape)} and {list(central.shape)}."
        )
        return
    low, high = (np.asarray(bound, np.float32) for bound in subject.game.observation_bounds())
    yield from subject.any_state(
        lambda m: (
            ~np.isfinite(np.hstack([*m.facts["observe"].swapaxes(0, 1), m.facts["global_state"]]))
        ),
        "observe or global_state gives a number that is not finite",
    )
    yield from subject.any_state(
        lambda m: (m.facts["observe"] < low) | (m.facts["observe"] > high),
        "an observation lies outside observation_bounds",
    )


def _pictures(subject: _Subject) -> Iterator[str]:
    game, sizes = subject.game, set()
    for moment in (subject.play[0], subject.play[-1]):
        state = game.unflatten(moment.state[0])
        text, image = game.draw_text(state), game.draw_image(state)
        if not isinstance(text, str) or not text.strip():
            yield "draw_text must give some text."
        if image is not None and (image.dtype != np.uint8 or image.shape[2:] != (3,)):
            yield f"draw_image must give uint8[height, width, 3], not {_form(image)}."
        sizes.add(_form(image))
    if len(sizes) > 1:
        yield "draw_image must give pictures of one size."


def _probabilities(subject: _Subject) -> Iterator[str]:
    # Exploring already refuses weights that are negative, fractional or all zero.
    graph = subject.graph
    if graph.probability is not None and len(graph.probability):
        totals = np.add.reduceat(graph.probability, graph.edge_start[:-1])
        row = np.abs(totals - 1).argmax()
        if not abs(totals[row] - 1) <= 1e-9:
            yield f"{_row(subject, row)[2]}, the probabilities sum to {totals[row]}."


def _row(subject: _Subject, row: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """The state and a joint action of a row of the graph, and both in words."""
    graph = subject.graph
    state = np.searchsorted(graph.row_start, row, side="right") - 1
    actions = graph.joint_actions[np.argmax(graph.choice[state] == row - graph.row_start[state])]
    vector = graph.states[state].astype(np.int32)
    return vector, actions, f"In the state {subject.show(vector)} under {tuple(actions.tolist())}"


def _edges(subject: _Subject) -> Iterator[str]:
    graph = subject.graph
    for moment in subject.play[1:]:
        assert moment.before is not None and moment.actions is not None
        source, target = subject.numbers(moment.before), subject.numbers(moment.state)
        joint = np.ravel_multi_index(tuple(moment.actions.T), graph.action_counts)
        # Past the frontier, the graph makes no claim.
        for n in np.flatnonzero((source >= 0) & (graph.kind[source] != FRONTIER)):
            choice = graph.choice[source[n], joint[n]]
            row = graph.row_start[source[n]] + choice
            if choice < 0 or target[n] not in _successors(graph, row):
                yield (
                    f"From {subject.show(moment.before[n])}, {tuple(moment.actions[n].tolist())} "
                    f"led to {subject.show(moment.state[n])}, which the graph does not foresee. "
                    "sample_chance must draw only what chances and chance_weights list."
                )
                return


def _successors(graph: JointGraph, row: Any) -> np.ndarray:
    return graph.successor[graph.edge_start[row] : graph.edge_start[row + 1]]


def _frequencies(subject: _Subject) -> Iterator[str]:
    graph, batches = subject.graph, range(_DRAWS // _EPISODES)

    def fits(batches: list[np.ndarray], states: np.ndarray, weights: np.ndarray) -> bool:
        drawn, order = subject.numbers(np.concatenate(batches)), np.argsort(states)
        shares = np.searchsorted(np.sort(drawn), states[order], side="right") / _DRAWS
        gap = np.abs(shares - np.cumsum(weights[order])).max()
        return bool(np.isin(drawn, states).all() and gap <= _TOLERANCE)

    if not fits([subject.start() for _ in batches], graph.starts, graph.start_weights):
        yield "sample_start does not draw the states of starts by their weights."
    if graph.probability is None:
        return
    rows = np.flatnonzero(np.diff(graph.edge_start) > 1)
    for row in subject.random.choice(rows, min(_ROWS, len(rows)), replace=False):
        vector, actions, where = _row(subject, row)
        batch = np.tile(vector, (_EPISODES, 1)), np.tile(actions, (_EPISODES, 1))
        weights = graph.probability[graph.edge_start[row] : graph.edge_start[row + 1]]
        if not fits([subject.step(*batch)[0] for _ in batches], _successors(graph, row), weights):
            yield f"{where}, sample_chance does not draw the outcomes by their chance_weights."
            return


_CHECKS = {
    "declarations": _declarations,
    "shapes": _shapes,
    "formulas": _formulas,
    "random play": _random_play,
    "observations": _observations,
    "pictures": _pictures,
    "probabilities": _probabilities,
    "edges": _edges,
    "frequencies": _frequencies,
}


def run_checks(task: Task, *, seed: int = 0, limits: Limits = DEFAULT_LIMITS) -> list[Check]:
    """Every check's outcome. Those that need the graph are skipped if it passes `limits`."""
    subject, checks = _Subject(task, seed, limits), []
    for name, faults in _CHECKS.items():
        try:
            reason = " ".join(dict.fromkeys(faults(subject)))
            checks.append(Check(name, "failed" if reason else "passed", reason))
        except ShieldwallError as error:
            outcome = "skipped" if isinstance(error, LimitError) else "failed"
            checks.append(Check(name, outcome, str(error)))
        except Exception as error:
            # The game is the user's code, and its failure is a finding.
            first_line = str(error).partition("\n")[0]
            checks.append(Check(name, "failed", f"{type(error).__name__}: {first_line}"))
    return checks

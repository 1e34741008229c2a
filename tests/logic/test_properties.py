"""Random formulas against the textbook semantics on lasso words, which shares no code with them."""

import random
from functools import partial
from itertools import combinations, product

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shieldwall.errors import FormulaError
from shieldwall.logic import compiler
from shieldwall.logic.circuit import to_circuit
from shieldwall.logic.formula import Formula, Op
from shieldwall.logic.lasso import Debts, LassoSearch
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.logic.progression import Schedule
from shieldwall.logic.syntax import conjuncts, parse, quote

LETTERS = [set(), {"a"}, {"b"}, {"a", "b"}]
BINARY = [Op.AND, Op.OR, Op.XOR, Op.IMPLIES, Op.IFF]
BINARY += [Op.UNTIL, Op.WEAK_UNTIL, Op.RELEASE, Op.STRONG_RELEASE]
UNARY = [(Op.NOT, 0, None), (Op.NEXT, 1, 1), (Op.NEXT, 0, 0)]
UNARY += product([Op.ALWAYS, Op.EVENTUALLY], [0, 1], [None, 1])


def trees(operators):
    if not operators:
        labels = [Formula(Op.LABEL, label=label) for label in "ababab"]
        return st.sampled_from([*labels, Formula(Op.TRUE), Formula(Op.FALSE)])
    unary = st.builds(
        lambda head, operand: Formula(head[0], (operand,), first=head[1], last=head[2]),
        st.sampled_from(UNARY),
        st.deferred(lambda: TREES[operators - 1]),
    )
    halves = st.integers(0, operators - 1).flatmap(
        lambda left: st.tuples(TREES[left], TREES[operators - 1 - left])
    )
    return unary | st.builds(Formula, st.sampled_from(BINARY), halves)


TREES = [trees(operators) for operators in range(8)]
SMALL, LARGE = st.one_of(TREES[2:5]), st.one_of(TREES[3:])

# Every word of LENGTH letters, continued forever by going back to each of its positions.
LENGTH = 6
WORDS = np.repeat(list(product(range(4), repeat=LENGTH)), LENGTH, axis=0).T
LOOP = np.tile(np.arange(LENGTH), 4**LENGTH)
LASSOS = np.arange(LOOP.size)


def later(truth, steps=1):
    for _ in range(steps):
        truth = np.vstack([truth[1:], truth[LOOP, LASSOS]])
    return truth


def until(hold, goal):
    truth = goal
    for _ in range(LENGTH):
        truth = goal | (hold & later(truth))
    return truth


def meaning(node):
    """Whether the formula holds, as [position, lasso]."""
    true = np.ones(WORDS.shape, dtype=bool)
    p, q, *more = [*map(meaning, node.operands), true, true]
    more = more[:-2]
    if node.op in (Op.NEXT, Op.ALWAYS, Op.EVENTUALLY):
        last = node.first + LENGTH if node.last is None else node.last
        window = [later(p, step) for step in range(node.first, last + 1)]
        return (np.any if node.op is Op.EVENTUALLY else np.all)(window, axis=0)
    return {
        Op.LABEL: lambda: np.array([node.label in letter for letter in LETTERS])[WORDS],
        Op.TRUE: lambda: true,
        Op.FALSE: lambda: ~true,
        Op.NOT: lambda: ~p,
        Op.AND: lambda: np.all([p, q, *more], axis=0),
        Op.OR: lambda: np.any([p, q, *more], axis=0),
        Op.XOR: lambda: np.logical_xor.reduce([p, q, *more]),
        Op.IMPLIES: lambda: ~p | q,
        Op.IFF: lambda: p == q,
        Op.UNTIL: lambda: until(p, q),
        Op.WEAK_UNTIL: lambda: until(p, q) | ~until(true, ~p),
        Op.RELEASE: lambda: ~until(~p, ~q),
        Op.STRONG_RELEASE: lambda: until(q, p & q),
    }[node.op]()


def transitions(monitor):
    """[state, letter], with a last row so that REJECT indexes itself."""
    letters = [[label in letter for label in monitor.labels] for letter in LETTERS]
    return np.vstack([monitor.table(letters), [REJECT] * 4])


def never_rejected(monitor):
    table = transitions(monitor)
    state, position = np.full(LOOP.size, monitor.initial), np.zeros_like(LOOP)
    for _ in range(LENGTH * (monitor.states + 1)):
        state = table[state, WORDS[position, LASSOS]]
        position = np.where(position == LENGTH - 1, LOOP, position + 1)
    return state != REJECT


def has_a_violation_without_a_bad_prefix(holds):
    """Whether a violating lasso shares all its first letters with a satisfying one."""
    prefix = np.ravel_multi_index(WORDS[:-1], (4,) * (LENGTH - 1))
    return np.isin(prefix[~holds], prefix[holds]).any()


@settings(max_examples=250)
@given(SMALL)
@example(parse("G a | (a U b)"))
@example(parse("G(a U !a | G a) & X b"))
def test_a_monitor_accepts_exactly_the_models_and_is_minimal(formula):
    holds = meaning(formula)[0]
    try:
        monitor = Monitor.from_formula(str(formula))
    except FormulaError:
        assert has_a_violation_without_a_bad_prefix(holds)
        return
    assert np.array_equal(never_rejected(monitor), holds)
    table = transitions(monitor)
    # With no dead end, a prefix that is not rejected has a model: no verdict comes late.
    assert (table[:-1] != REJECT).any(axis=1).all()
    assert set(table.flat) | {monitor.initial} == set(range(REJECT, monitor.states))
    rejecting = np.arange(len(table)) == monitor.states
    apart = rejecting[:, None] != rejecting
    for _ in table:
        apart = apart | apart[table[:, None], table[None]].any(axis=-1)
    assert all(apart[pair] for pair in combinations(range(monitor.states), 2))
    for state, (column, letter) in product(range(REJECT, monitor.states), enumerate(LETTERS)):
        assert monitor.step(state, letter) == table[state, column]


LAYERS = ["p W @", "p R @", "p U @", "p M @", "@ W p", "@ U p", "!@", "X @", "p & @", "p -> @"]
LAYERS += ["F[0:1] @", "G[1:2] @", "F p -> (!p U (p & @))", "G p | p U @", "X p xor X @", "G @"]


def test_both_methods_and_the_semantics_agree_on_nests():
    draw, refused = random.Random(0), []
    for _ in range(120):
        text = draw.choice(["a", "!b"])
        for layer in draw.choices(LAYERS, k=draw.randint(3, 7)):
            text = layer.replace("p", draw.choice(["a", "b", "!a"])).replace("@", f"({text})")
        formula = parse(text)
        circuit = to_circuit(formula, formula.labels)
        if circuit.is_syntactically_safe():
            assert np.array_equal(never_rejected(Monitor.from_formula(text)), meaning(formula)[0])
            continue
        debts = Debts(circuit)
        search = compiler._in_some_order(debts, 10_000, partial(LassoSearch, debts, 10**5))
        schedule = Schedule(circuit, 100, 10**5)
        by_tableau = compiler._by_tableau(schedule, 10_000, 10**6, 10_000)
        assert search.is_safety == (by_tableau is not None), text
        refused.append(not search.is_safety)
        if search.is_safety:
            monitor = Monitor.from_formula(text)
            assert monitor._automaton() == by_tableau, text
            assert np.array_equal(never_rejected(monitor), meaning(formula)[0]), text
    assert 20 < sum(refused) < len(refused) - 20


@settings(max_examples=80)
@given(LARGE)
def test_printing_and_parsing_keeps_the_meaning(formula):
    assert np.array_equal(meaning(parse(str(formula))), meaning(formula))


@settings(max_examples=40)
@given(SMALL, SMALL, st.sampled_from(["G", "G[1:2]", "G[1:]", "G G", "F", "X", "!"]))
def test_the_conjuncts_together_mean_the_formula(left, right, prefix):
    text = f"{prefix}(({left}) & G({right})) & a"
    parts = [meaning(parse(part)) for part in conjuncts(text)]
    assert np.array_equal(np.all(parts, axis=0), meaning(parse(text)))


@given(st.text() | st.text('FGXUWab01_."\\ =', max_size=4))
@example("xor")
@example("True")
def test_any_quoted_label_reads_back_as_itself(label):
    assert parse(f"a U G {quote(label)}").operands[1].labels == (label,)


@settings(max_examples=300)
@given(st.text('ab GXFU()[]:01!&|-<>"=/*\\', max_size=12))
def test_any_text_is_read_or_refused_with_a_position(text):
    try:
        printed = str(parse(text))
    except FormulaError as error:
        assert "at position" in str(error)
    else:
        assert str(parse(printed)) == printed

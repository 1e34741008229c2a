from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shieldwall.errors import FormulaError, InputError, LimitError
from shieldwall.logic.monitor import REJECT, Monitor


def chain(pattern, count, operator="&"):
    return f" {operator} ".join(pattern.replace("#", str(number)) for number in range(count))


def test_a_verdict_comes_as_early_as_it_can_and_not_for_an_open_debt():
    response = Monitor.from_formula("G(a -> X b)")
    assert response.first_violation([{"a"}, set()]) == 1
    assert response.first_violation([{"b", "other"}, {"a"}]) is None
    assert Monitor.from_formula("G(a -> X X(b & !b))").first_violation([[], ["a"]]) == 1


def test_an_unsatisfiable_formula_has_no_state():
    monitor = Monitor.from_formula("G a & X[3] !a")
    assert (monitor.states, monitor.initial) == (0, REJECT)
    assert monitor.first_violation([{"a"}]) == 0
    assert monitor.table([[True], [False]]).shape == (0, 2)


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("(a U b) | G a", 2),
        ("G a & F a", 1),
        ("G(a -> F a)", 1),
        ("G F a | F G !a", 1),
        ("G(a xor X a) & G F a", 3),
        ("G(a -> F[0:5] b) & G(a -> F b)", 6),
        ("G F a & F G !a", 0),
        ("G(a -> F b) & G !b", 1),
    ],
)
def test_safety_is_decided_by_meaning(text, states):
    assert Monitor.from_formula(text).states == states


@pytest.mark.parametrize(
    "text",
    [
        "F goal",
        "G a -> b",
        "G(a xor X a) & G F b",
        "G(a -> F[0:100] b) & F c",
        f"{chain('G a#', 60)} & F b",
        chain("G(a# -> F b#)", 30),
    ],
    ids=lambda text: text[:24],
)
def test_waiting_forever_is_refused_with_a_way_out(text):
    with pytest.raises(FormulaError, match=r"not a safety formula.*F\[0:20\] goal"):
        Monitor.from_formula(text)


@pytest.mark.parametrize(
    ("text", "states", "nodes"),
    [
        (f"G({chain('a#', 60)})", 1, 60),
        (f"G({chain('(a# -> b#)', 30)})", 1, 60),
        (chain("G a#", 1000), 1, 1000),
        (f"G({chain('!a#', 1000)})", 1, 1000),
        (f"G({chain('a#', 100, 'xor')})", 1, 199),
        ("G(a -> F[0:100] b)", 101, 102),
        ("X(a | " * 400 + "a" + ")" * 400, 402, 400),
    ],
    ids=["labels", "implications", "invariants", "thousand", "parity", "deadline", "deep"],
)
def test_long_formulas_stay_small(text, states, nodes):
    monitor = Monitor.from_formula(text)
    assert (monitor.states, len(monitor.test)) == (states, nodes)


def nest(layer, depth, core="z"):
    for number in range(depth):
        core = layer.replace("#", str(number)).replace("@", f"({core})")
    return core


@pytest.mark.parametrize(
    ("layer", "plain", "states"),
    [
        ("(b & a#) W d# & (F d# -> !d# U (d# & @))", "(b & a#) W d# & !d# W (d# & @)", 17),
        ("a# U @ | G a#", "a# W @", 17),
        ("(a# & !b#) U (b# & X@) | G(a# & !b#)", "(a# & !b#) W (b# & X@)", 18),
        ("F[0:3] b# & !b# U (b# & X@)", "F[0:3] b# & !b# W (b# & X@)", 66),
        ("!(!a# U !@)", "a# R @", 17),
    ],
)
def test_a_deep_nest_has_the_monitor_of_its_plain_form(layer, plain, states):
    # The low limit leaves no room for work that doubles with each layer.
    one, other = (Monitor.from_formula(nest(each, 16), max_states=100) for each in (layer, plain))
    letters = np.random.default_rng(0).random((500, len(one.labels))) < 0.7
    assert (one.labels, one.states) == (other.labels, states)
    assert np.array_equal(one.table(letters), other.table(letters))


@pytest.mark.parametrize(
    "text",
    [
        *(nest(layer, 24) for layer in ("a# U @", "@ M a#", "a# U (b# & X@)", "a# W (b# U @)")),
        nest("a# W d# & (F d# -> !d# U (d# & @))", 16, "y U z"),
    ],
    ids=lambda text: text[:20],
)
def test_a_deep_nest_that_waits_is_refused_without_its_huge_monitor(text):
    with pytest.raises(FormulaError, match="not a safety formula"):
        Monitor.from_formula(text, max_states=1)


def test_choices_for_the_next_step_do_not_multiply():
    text = f"{chain('G(X a# | X b#)', 20)} & G(X c xor X d) & (e U f | G e)"
    assert Monitor.from_formula(text, max_states=3).states == 3


def test_an_unlucky_order_of_labels_is_mended():
    text = f"G(({chain('a#', 30, '|')}) & {chain('(a# -> b#)', 30)})"
    monitor = Monitor.from_formula(text, max_states=1)
    assert len(monitor.test) < 200
    assert monitor.first_violation([{"a7", "b7"}, {"a0", "a9", "b0", "b9"}, {"a3", "b4"}]) == 2
    assert monitor.first_violation([{"b7"}]) == 0


def test_the_arrays_follow_the_documented_encoding():
    monitor = Monitor.from_formula("G(c -> X(b | a))")
    assert (monitor.labels, monitor.depth) == (("c", "b", "a"), 3)
    for true_labels, expected in [({"c"}, REJECT), ({"a"}, 0), ({"b", "c"}, 1)]:
        pointer = monitor.roots[1]
        while pointer >= 0:
            holds = monitor.labels[monitor.test[pointer]] in true_labels
            pointer = monitor.high[pointer] if holds else monitor.low[pointer]
        assert -pointer - 2 == expected
    for array in (monitor.roots, monitor.test, monitor.low, monitor.high):
        assert array.dtype == np.int32
        assert not array.flags.writeable


@pytest.mark.parametrize(
    "text",
    [
        "G(a -> X[40] b)",
        "X[1000000] a",
        f"X[{'9' * 5000}] a",
        "G[0:5000] F[0:5000] a",
        f"G({chain('(a# -> X b#)', 30)})",
    ],
    ids=["states", "delay", "digits", "windows", "nodes"],
)
def test_a_monitor_past_the_limit_is_refused(text):
    with pytest.raises(LimitError):
        Monitor.from_formula(text)
    assert Monitor.from_formula("G(a -> X[3] !a)").states == 8


def test_the_limit_counts_the_minimal_monitor_and_names_its_flag():
    assert Monitor.from_formula("G(a -> X[4] b)", max_states=16).states == 16
    with pytest.raises(LimitError, match=r"needs 16 states.*--max-monitor-states"):
        Monitor.from_formula("G(a -> X[4] b)", max_states=15)
    assert Monitor.from_formula("G(a -> X[4] b) & G b", max_states=1).states == 1


def test_a_formula_too_large_to_classify_says_that_it_may_not_be_safety():
    with pytest.raises(LimitError, match="may also be no safety formula"):
        Monitor.from_formula("X[100000] a & F b")
    with pytest.raises(LimitError, match=r"for a Monitor\)\.$"):
        Monitor.from_formula("G(a -> X[13] b) & (c U d | G c)", max_states=10)


def test_monitors_are_reused_but_declared_labels_still_count():
    assert Monitor.from_formula("G !Stop") is Monitor.from_formula("G !Stop")
    assert Monitor.from_formula("Go").labels == ("o",)
    assert Monitor.from_formula("Go", labels=["Go"]).labels == ("Go",)
    with pytest.raises(InputError, match="Unknown label"):
        Monitor.from_formula("Go", labels=["Stop"])


def test_threads_can_compile_at_once():
    texts = [f"G(a -> F[0:{deadline}] !b)" for deadline in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert [m.states for m in pool.map(Monitor.from_formula, texts)] == list(range(1, 41))


def test_a_step_may_be_a_dict_of_truth_values():
    assert Monitor.from_formula("G a").first_violation([{"a": True}, {"a": False}]) == 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda monitor: monitor.from_formula(None), "is text"),
        (lambda monitor: monitor.from_formula("a", labels="abc"), "as a list"),
        (lambda monitor: monitor.from_formula("a", max_states=0), "from 1 up"),
        (lambda monitor: monitor.first_violation(["ab"]), "set of labels"),
        (lambda monitor: monitor.step(1, set()), "states are -1 to 0"),
        (lambda monitor: monitor.table([[True, False]]), "shape"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(Monitor.from_formula("G a"))

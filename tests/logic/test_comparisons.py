import pytest

from shieldwall.errors import FormulaError, InputError
from shieldwall.logic.comparison import comparison_named
from shieldwall.logic.monitor import Monitor
from shieldwall.logic.syntax import conjuncts, parse


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("G(level <= 5)", "G(level <= 5)"),
        ("G!x<5", "G !(x < 5)"),
        ("x<-3->-007>=y", "(x < -3) -> (y <= -7)"),
        ("x<y<->y>x<=>a-->1==x=>0!=y", "(x < y) <-> ((y > x) <-> (a -> ((x == 1) -> (y != 0))))"),
        ("<>x>0 U X<=Fuel", "F(x > 0) U (X <= Fuel)"),
        ("G(0 <= x < 5 & a=0)", "G((x >= 0) & (x < 5) & !a)"),
        ('"queue \\"a\\"" \u2265 "b" | x\u22601', '("queue \\"a\\"" >= b) | (x != 1)'),
        ('"5" < 5', '"5" < 5'),
        # None of these compares anything.
        ("a<->1", "a <-> true"),
        ("a<=>b<-->0", "a <-> (b <-> false)"),
        ("G<>a=>1", "G F a -> true"),
        ('a=1 + "x > 2"', 'a | "x > 2"'),
    ],
)
def test_spellings_and_their_clashes_with_arrows(text, printed):
    assert str(parse(text)) == printed == str(parse(printed))
    for atom in parse(text).atoms():
        assert not atom.compares or str(comparison_named(atom.label)) == atom.label


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x <= y + 1", "no arithmetic"),
        ("x + y <= 1", "no arithmetic"),
        ("x <= y /* twice */ * 1", "no arithmetic"),
        ("x - y <= 1", "no arithmetic"),
        ("x <= 2.5", "or an integer"),
        ("x <= .5", "or an integer"),
        ("x <= 1e3", "or an integer"),
        ("x = 5", "or an integer"),
        ("x <= " + "9" * 5000, "or an integer"),
        ("(x) < 5", "or an integer"),
        ("x == 0 | 1", "a comparison of its own"),
        ("x != 2 && 1", "a comparison of its own"),
        ("1 | 2 == x", "a comparison of its own"),
        ("1 < 2", "must be a quantity"),
        ("x < 5 == y < 3", "runs one way"),
    ],
    ids=lambda text: text[:16],
)
def test_what_could_be_misread_is_refused(text, problem):
    with pytest.raises(FormulaError, match=problem):
        parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("G(levl < 5)", "Unknown quantity 'levl'. Did you mean 'level'"),
        ("G(level < high)", "Unknown quantity 'high'"),
        ("G(open == 1)", "'open' is a label"),
        ("G level", "'level' is a quantity"),
        ("G(level=1)", "'level' is a quantity"),
        ("G(level => 1)", "'level' is a quantity"),
        ('G "level < 5"', "Unknown label"),
    ],
)
def test_declared_names_are_checked(text, message):
    with pytest.raises(InputError, match=message):
        Monitor.from_formula(text, labels=["open"], quantities=["level"])


def test_a_monitor_reads_quantities_from_a_dict():
    monitor = Monitor.from_formula("G(open -> X(5 >= level)) & G(level <= 5 | level < cap)")
    assert monitor.labels == ("open", "level <= 5", "level < cap")
    assert monitor.quantities == ("level", "cap")
    low, high = {"level": 5, "cap": 0}, {"level": 2**70, "cap": 2**70 + 1}
    assert monitor.first_violation([high, low | {"open": True}, low]) is None
    assert monitor.first_violation([high, low | {"open": True}, high]) == 2
    for step, message in [
        ({"open"}, "must be a dict"),
        ({"level": 3}, "lacks the quantity 'cap'"),
        ({"level": 3.0, "cap": 1}, "must be an integer"),
        ({"level": True, "cap": 1}, "must be an integer"),
    ]:
        with pytest.raises(InputError, match=message):
            monitor.step(0, step)


def test_a_label_that_looks_like_a_comparison_stays_a_label():
    for text in ('G !"x > 2"', "G !(2 < x)"):
        monitor = Monitor.from_formula(text, labels=["x > 2"], quantities=[])
        assert monitor.first_violation([set(), {"x > 2"}]) == 1
        assert conjuncts(text, ["x > 2"]) == ('G !"x > 2"',)

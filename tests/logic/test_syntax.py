import warnings

import pytest

from shieldwall.errors import FormulaError, InputError, LimitError
from shieldwall.logic.monitor import Monitor
from shieldwall.logic.syntax import conjuncts, parse, quote


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("G a -> b", "G a -> b"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a <-> b -> c", "a <-> (b -> c)"),
        ("a & b U c", "a & (b U c)"),
        ("a U b R c", "a U (b R c)"),
        ("a | b xor c & d", "a | (b xor (c & d))"),
        ("!a W X b", "!a W X b"),
        ("(a && b) /\\ c * d", "a & b & c & d"),
        ("a || b \\/ c + ~d", "a | b | c | !d"),
        ("a => b --> c <=> d <--> e", "a -> (b -> (c <-> (d <-> e)))"),
        ("[]<>()a V b ^ TRUE", "(G F X a R b) xor true"),
        ("\u25a1(a \u2192 \u25cb\u00acb \u2227 c\u0305)", "G(a -> (X !b & !c))"),
        ("X[3]a & X [2] b & X[!]c", "X[3] a & X[2] b & X c"),
        ("F[1..2]a & G[1,2]b & GF[0 to 4]c", "F[1:2] a & G[1:2] b & G F[0:4] c"),
        ("G[2:]a & G[2:$]b & G[0:]c", "G[2:] a & G[2:] b & G c"),
        ('a=0 & "b c"=1 /* why */ & agent.0', '!a & "b c" & agent.0'),
        ("\ufeffG(a\r\n  -> b)\r\n\r\n", "G(a -> b)"),
        ("GXXb", "G X X b"),
        ("a WXb", "a W X b"),
        ("G(p0 -> !Xp1) & XXp0 & GFp12", "G(p0 -> !X p1) & X X p0 & G F p12"),
        ("a Up1 | GF1 | GU1 | Xfalse", '(a U p1) | G "F1" | G U1 | X false'),
        ("G !Fire", 'G !"Fire"'),
        ("Goal | X1 | Wb | aUb", '"Goal" | "X1" | Wb | aUb'),
    ],
)
def test_spellings_and_precedence(text, printed):
    assert str(parse(text)) == printed


def test_words_split_before_the_longest_declared_label():
    assert str(parse("GXdoor", ["door"])) == "G X door"
    assert str(parse("XGoal", ["Goal", "oal"])) == 'X "Goal"'
    assert str(parse("Go", ["Go", "o"])) == '"Go"'


def test_a_label_that_looks_like_a_formula_keeps_its_meaning_when_printed():
    labels = ["Gp1", "Xtrue", "Up1", "GF"]
    for part, label in zip(conjuncts("G(Gp1 & Xtrue & Up1 & GF)", labels), labels, strict=True):
        assert parse(part).labels == (label,)


@pytest.mark.parametrize(
    ("text", "labels", "doubt"),
    [
        ("G !Fire", None, 'Fire is read as "Fire", but could mean F "ire"'),
        ("G !Gp1", ["Gp1", "p1"], 'Gp1 is read as "Gp1", but could mean G "p1"'),
        ("G !Fire", ["Fire"], None),
        ('G(!"Fire" & Xp1 & X1 & Water)', None, None),
    ],
)
def test_an_ambiguous_word_draws_a_warning_each_time(text, labels, doubt):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            Monitor.from_formula(text, labels=labels)
    assert [doubt in str(each.message) for each in caught] == [True] * (2 if doubt else 0)


def test_a_keyword_stays_one_even_if_a_label_has_its_name():
    assert str(parse(f"G {quote('G')} W {quote('W')}", ["G", "W"])) == 'G "G" W "W"'


@pytest.mark.parametrize(
    ("text", "position", "problem"),
    [
        ("", 1, "expected a label"),
        ("G(a -> )", 8, "expected a label"),
        ("a & \n", 4, "expected a label"),
        ("G(a & b", 8, "never closed"),
        ("a)", 2, "closes nothing"),
        ("G a b", 5, "expected an operator"),
        ("a and b", 3, "expected an operator"),
        ("G x # 2", 5, "double quotes"),
        ('G "door', 3, "quote is never closed"),
        ("a /* b", 3, "comment is never closed"),
        ("X[3 a", 2, "never closed"),
        ("X[1:2] a", 2, "as in X[3]"),
        ("F[-1:2] a", 2, "as in F[0:3]"),
        ("F[5] a", 2, "as in F[0:3]"),
        ("F[3:1] a", 2, "write F[1:3]"),
        ("a[0]", 2, "must follow X, F or G"),
        ("X[1][2] a", 5, "must follow X, F or G"),
        ("true=0", 5, "follow a label"),
    ],
)
def test_a_syntax_error_points_at_its_place(text, position, problem):
    with pytest.raises(FormulaError) as caught:
        parse(text)
    message, _, caret = str(caught.value).splitlines()
    assert f"position {position} " in message
    assert problem in message
    assert caret.index("^") == position + 1


def test_an_undeclared_label_is_an_error_with_the_nearest_name():
    with pytest.raises(InputError, match=r"Unknown label 'Fier'\. Did you mean 'Fire'"):
        parse("G !Fier", ["Fire", "water"])
    with pytest.raises(InputError, match="Unknown label 'a'"):
        parse("a", [])


def test_nesting_needs_no_recursion_and_has_a_limit():
    deep = "X(a | " * 500 + "b" + ")" * 500
    assert str(parse(deep)) == deep
    assert parse("(" * 3000 + "a" + ")" * 3000).label == "a"
    with pytest.raises(LimitError, match="1000 deep"):
        parse(f"!{deep}")


def test_conjuncts_split_under_always_and_drop_repeats():
    assert conjuncts("G(a & (b -> X c) & G d) & (e | f & g) & G a") == (
        "G a",
        "G(b -> X c)",
        "G d",
        "e | (f & g)",
    )

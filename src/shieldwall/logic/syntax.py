"""Reads formulas in Spot's syntax for linear temporal logic."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken

from shieldwall.errors import FormulaError, InputError, LimitError, unknown
from shieldwall.logic.comparison import CHAIN, read_chain, require_comparison, unknown_quantity
from shieldwall.logic.formula import QUOTED, WORD, Formula, Op, quote, string_literal, unquoted

__all__ = ["Formula", "Op", "ambiguities", "conjuncts", "parse", "quote"]

MAX_NESTING = 1000

_GRAMMAR = """
?start: any | any ARROW start -> infix
?any: parity (_OR parity)*
?parity: all (_XOR all)*
?all: timed (_AND timed)*
?timed: unary | unary UNTIL timed -> infix
?unary: ATOM -> atom | PREFIX unary -> prefix | _OPEN start _CLOSE
%declare ARROW UNTIL PREFIX ATOM _XOR _OR _AND _OPEN _CLOSE
"""

# Each spelling's terminal and operator. The symbols are those that Spot accepts or prints.
_SPELLINGS = {
    spelling: (terminal, op)
    for terminal, op, spellings in [
        ("ARROW", Op.IMPLIES, "-> => --> \u2192 \u27f6 \u21d2 \u27f9"),
        ("ARROW", Op.IFF, "<-> <=> <--> \u2194 \u21d4"),
        ("_XOR", Op.XOR, "xor ^ \u2295"),
        ("_OR", Op.OR, "| || \\/ + \u2228 \u222a"),
        ("_AND", Op.AND, "& && /\\ * \u2227 \u2229"),
        ("UNTIL", Op.UNTIL, "U"),
        ("UNTIL", Op.WEAK_UNTIL, "W"),
        ("UNTIL", Op.RELEASE, "R V"),
        ("UNTIL", Op.STRONG_RELEASE, "M"),
        ("PREFIX", Op.NOT, "! ~ \u00ac"),
        ("PREFIX", Op.NEXT, "X () \u25cb \u25ef \u24cd"),
        ("PREFIX", Op.EVENTUALLY, "F <> \u25c7 \u22c4 \u2662"),
        ("PREFIX", Op.ALWAYS, "G [] \u25a1 \u2b1c \u25fb"),
        ("ATOM", Op.TRUE, "1 true"),
        ("ATOM", Op.FALSE, "0 false"),
        ("_OPEN", None, "("),
        ("_CLOSE", None, ")"),
    ]
    for spelling in spellings.split()
}
_SYMBOLS = sorted((s for s in _SPELLINGS if not s.isalpha()), key=len, reverse=True)
_LEXEME = re.compile(
    rf"""(?P<chain>{CHAIN})
    | (?:(?P<word>{WORD}) | (?P<quoted>{QUOTED})) (?P<suffix>=[01]|[\u0304\u0305])?
    | (?P<comment>/\*.*?(?:\*/|(?P<endless>\Z)))
    | (?P<symbol>{"|".join(map(re.escape, _SYMBOLS))})
    | \[(?P<steps>[^][]*)\]
    | (?P<stray>[^\s\ufeff])""",
    re.VERBOSE | re.DOTALL,
)
_NO_ARITHMETIC = "formulas have no arithmetic; give the game a quantity for the result"
_NO_LISTS = "each number needs a comparison of its own, as in x == 0 | x == 1"
_STRAYS = {
    '"': "this quote is never closed",
    "[": "this '[' is never closed",
    **dict.fromkeys("-/%", _NO_ARITHMETIC),
    **dict.fromkeys(
        "<>=\u2264\u2265\u2260",
        "a comparison has a quantity or an integer on each side of one of < <= > >= == !=",
    ),
}
# A closing "!" asks for Spot's strong next, which is plain next on infinite traces.
_STEPS = r" ?([0-9]+) ?(?:(:|\.\.|,|to) ?(?:([0-9]+)|\$|inf)? ?)?!? ?"

# A parsed operand with the depth of its tree.
_Parsed = tuple[Formula, int]


def parse(
    text: str, labels: Collection[str] | None = None, quantities: Collection[str] | None = None
) -> Formula:
    """The syntax tree of `text`. With `labels` or `quantities` declared, any other is an error.

    A word such as `GXb` is split into operators only before a declared label, or before one
    letter and any digits.
    """
    check_arguments(text, labels, quantities)
    parser = _PARSER.parse_interactive()
    end = Token("$END", "", len(text.rstrip()))
    try:
        for token in _tokens(text, labels, {}):
            parser.feed_token(token)
        formula = parser.feed_token(end)[0]
    except UnexpectedToken as error:
        if "ATOM" in error.expected:
            problem = "expected a label, '(' or one of ! X F G"
        elif error.token is end:
            problem = "a '(' is never closed"
        elif error.token.type == "_CLOSE":
            problem = "this ')' closes nothing"
        else:
            problem = "expected an operator, such as & | -> or W"
        raise _syntax_error(text, error.token.start_pos, problem) from None
    for atom in formula.atoms():
        _require_declared(atom, labels, quantities)
    return formula


def _require_declared(
    atom: Formula, labels: Collection[str] | None, quantities: Collection[str] | None
) -> None:
    name = atom.label
    if atom.compares and quantities is not None:
        for side in require_comparison(name, ()).quantities:
            if side in (labels or ()):
                raise InputError(
                    f"In {name}, {side!r} is a label, which is true or false. Write it alone, or "
                    "after '!'. Only quantities are compared."
                )
            if side not in quantities:
                raise unknown_quantity(side, quantities)
    elif not atom.compares and name in (quantities or ()):
        raise InputError(
            f"{name!r} is a quantity, not a label. Compare it, with one of < <= > >= == !=."
        )
    elif not atom.compares and labels is not None and name not in labels:
        raise unknown("label", name, sorted(labels))


@lru_cache(maxsize=4096)
def ambiguities(text: str, labels: frozenset[str] | None) -> tuple[str, ...]:
    """A sentence for each word that `parse` reads in one way and its writer may mean in another."""
    doubts: dict[str, str] = {}
    _tokens(text, labels, doubts)
    return tuple(doubts.values())


def conjuncts(
    text: str, labels: Collection[str] | None = None, quantities: Collection[str] | None = None
) -> tuple[str, ...]:
    """Distinct formulas whose conjunction means `text`: splits at `&`, also under `G`."""

    def split(node: Formula, parts: list[list[Formula]]) -> list[Formula]:
        if node.op is Op.AND:
            return [part for operand in parts for part in operand]
        if node.op is not Op.ALWAYS:
            return [node]
        return [
            part
            if _is_forever(node) and _is_forever(part)
            else Formula(Op.ALWAYS, (part,), first=node.first, last=node.last)
            for part in parts[0]
        ]

    return tuple(dict.fromkeys(map(str, parse(text, labels, quantities).fold(split))))


@lru_cache(maxsize=4096)
def about_first_step(text: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    """A warning if a conjunct has no temporal operator, and so says nothing of later steps."""
    plain = Op.LABEL, Op.TRUE, Op.FALSE, Op.NOT, Op.AND, Op.OR, Op.XOR, Op.IMPLIES, Op.IFF

    def timeless(node: Formula, operands: list[bool]) -> bool:
        return node.op in plain and all(operands)

    whole = parse(text, labels)
    parts = whole.operands if whole.op is Op.AND else (whole,)
    return tuple(
        f"{excerpt(str(part))} speaks only of an episode's first state. For all, put it in G(...)."
        for part in parts
        if part.op is not Op.TRUE and part.fold(timeless)
    )[:1]


def check_arguments(text: object, labels: object, quantities: object) -> None:
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, such as 'G !crash', not {text!r}.")
    for kind, names in ("labels", labels), ("quantities", quantities):
        if isinstance(names, str):
            raise InputError(f"Give the {kind} as a list, such as [{names!r}], not as one string.")


def excerpt(text: str) -> str:
    """A formula as a message cites it: quoted, on one line, and cut short if it is long."""
    line = " ".join(text.split())
    return repr(line if len(line) <= 100 else f"{line[:70]} ... {line[-25:]}")


def _is_forever(node: Formula) -> bool:
    return node.op is Op.ALWAYS and node.first == 0 and node.last is None


def _syntax_error(text: str, index: int, problem: str) -> FormulaError:
    start = max(0, index - 40)
    shown = "".join(c if c.isprintable() else " " for c in text[start : index + 30])
    return FormulaError(
        f"Syntax error at position {index + 1} of the formula: {problem}.\n"
        f"  {shown}\n  {' ' * (index - start)}^"
    )


def _lexemes(text: str) -> Iterator[re.Match[str]]:
    """All but the comments. What is no lexeme is refused."""
    earlier: re.Match[str] | None = None
    before: re.Match[str] | None = None
    for match in _LEXEME.finditer(text):
        index, stray = match.start(), match["stray"]
        if match["endless"] is not None:
            raise _syntax_error(text, index, "this comment is never closed")
        if stray:
            problem = f"{stray!r} is no operator; put a label that holds it in double quotes"
            raise _syntax_error(text, index, _STRAYS.get(stray, problem))
        if match["comment"]:
            continue
        # Spot's + is "or", so x <= y + 1 would be true whatever x is.
        for sign, other in ((before, match), (match, before)) if before else ():
            if sign[0] in ("+", "*", "^") and other["chain"]:
                raise _syntax_error(text, sign.start(), _NO_ARITHMETIC)
        # Likewise x == 0 | 1, where 1 is "true".
        if earlier and before and _SPELLINGS.get(before[0], ("",))[0] in ("_OR", "_AND", "_XOR"):
            for digit, other in (earlier, match), (match, earlier):
                if digit[0] in ("0", "1") and other["chain"]:
                    raise _syntax_error(text, digit.start(), _NO_LISTS)
        earlier, before = before, match
        yield match


def _comparisons(match: re.Match[str], labels: Collection[str] | None) -> Formula:
    try:
        names = list(map(str, read_chain(match[0])))
    except ValueError as error:
        raise _syntax_error(match.string, match.start(), str(error)) from None
    atoms = [Formula(Op.LABEL, label=name, compares=name not in (labels or ())) for name in names]
    return atoms[0] if len(atoms) == 1 else Formula(Op.AND, tuple(atoms))


def _tokens(text: str, labels: Collection[str] | None, doubts: dict[str, str]) -> list[Token]:
    """Tokens whose value is a `Formula` that still lacks its operands. Fills `doubts`, by word."""
    tokens: list[Token] = []
    for match in _lexemes(text):
        index, word, label = match.start(), match["word"], None
        spellings: Collection[str] = ()
        if match["chain"]:
            tokens.append(Token("ATOM", "", index))
            tokens[-1].value = _comparisons(match, labels)
            continue
        if match["steps"] is not None:
            if not tokens or tokens[-1].value not in _TAKING_STEPS:
                raise _syntax_error(text, index, "steps in [ ] must follow X, F or G")
            tokens[-1].value = _with_steps(tokens[-1].value.op, match)
            continue
        if match["symbol"]:
            spellings = [match["symbol"]]
        elif word:
            after_operand = bool(tokens) and tokens[-1].type in ("ATOM", "_CLOSE")
            (spellings, label), *others = _readings(word, labels, after_operand)
            if others:
                taken, other = (
                    " ".join([*operators, string_literal(str(name))])
                    for operators, name in ((spellings, label), others[0])
                )
                doubts[word] = (
                    f"In {excerpt(text)}, {word} is read as {taken}, but could mean {other}. "
                    f"Write the one that you mean{', or pass labels=' if labels is None else ''}."
                )
        else:
            label = unquoted(match["quoted"])
        for offset, spelling in enumerate(spellings):
            terminal, op = _SPELLINGS[spelling]
            tokens.append(Token(terminal, "", index + offset))
            tokens[-1].value = _BARE.get(op)
        if label is not None:
            atom = Formula(Op.LABEL, label=label)
            tokens.append(Token("ATOM", "", index + len(spellings)))
            negated = match["suffix"] not in (None, "=1")
            tokens[-1].value = Formula(Op.NOT, (atom,)) if negated else atom
        elif match["suffix"]:
            raise _syntax_error(text, match.start("suffix"), "this may only follow a label")
    return tokens


def _readings(
    word: str, labels: Collection[str] | None, after_operand: bool
) -> list[tuple[Collection[str], str | None]]:
    """Ways to read a word as operators or a constant and then a label, with ours first."""
    if word in _SPELLINGS:
        return [([word], None)]
    if word.lower() in ("true", "false"):
        return [([word.lower()], None)]
    infix = after_operand and word[0] in "UWRVM"
    prefix = len(word) - len(word[infix:].lstrip("FGX"))
    if prefix == len(word):
        return [((), word) if word in (labels or ()) else (word, None)]
    if cuts := [cut for cut in range(min(prefix, MAX_NESTING) + 1) if word[cut:] in (labels or ())]:
        return [(word[:cut], word[cut:]) for cut in cuts]
    if word[prefix].isdigit():  # no label starts so: Spot reads GF1 as G "F1"
        prefix -= 1
    operators, rest = word[:prefix], word[prefix:]
    if rest.lower() in ("true", "false"):
        return [([*operators, rest.lower()], None)]
    if not prefix or (re.fullmatch("[A-Za-z][0-9]*", rest) and rest not in _SPELLINGS):
        return [(operators, rest)]
    return [((), word), (operators, rest)]


def _with_steps(op: Op, match: re.Match[str]) -> Formula:
    text, index = match.string, match.start()
    steps = re.fullmatch(_STEPS, " ".join(match["steps"].split()))
    if op is Op.NEXT and match["steps"] == "!":
        return _BARE[op]
    if not steps or (op is Op.NEXT) == bool(steps[2]):
        example = "X[3]" if op is Op.NEXT else f"{op}[0:3]"
        raise _syntax_error(text, index, f"expected whole numbers of steps, as in {example}")
    low, separator, high = steps.groups()
    if max(len(low), len(high or "")) > 18:
        raise LimitError(f"{excerpt(text)} counts more steps than any monitor could.")
    first = int(low)
    last = int(high) if high else None if separator else first
    if last is not None and last < first:
        raise _syntax_error(text, index, f"the steps run backwards; write {op}[{last}:{first}]")
    return Formula(op, first=first, last=last)


def _apply(head: Formula, parsed: list[_Parsed]) -> _Parsed:
    operands: list[Formula] = []
    depth = 0
    for operand, below in parsed:
        if operand.op is head.op and head.op in (Op.AND, Op.OR, Op.XOR):
            operands += operand.operands
            depth = max(depth, below)
        else:
            operands.append(operand)
            depth = max(depth, below + 1)
    if depth > MAX_NESTING:
        raise LimitError(
            f"The formula nests operators more than {MAX_NESTING} deep. "
            "Write long chains with X[n], F[a:b], G[a:b], & or |."
        )
    return Formula(head.op, tuple(operands), first=head.first, last=head.last), depth


class _Builder(Transformer):
    """Builds the tree while the parser reduces, so that deep nesting needs no recursion."""

    def atom(self, children: list[Any]) -> _Parsed:
        return children[0].value, 0

    def prefix(self, children: list[Any]) -> _Parsed:
        return _apply(children[0].value, children[1:])

    def infix(self, children: list[Any]) -> _Parsed:
        return _apply(children[1].value, children[::2])

    def parity(self, children: list[Any]) -> _Parsed:
        return _apply(_BARE[Op.XOR], children)

    def any(self, children: list[Any]) -> _Parsed:
        return _apply(_BARE[Op.OR], children)

    def all(self, children: list[Any]) -> _Parsed:
        return _apply(_BARE[Op.AND], children)


_BARE: dict[Op | None, Formula] = {op: Formula(op) for op in Op}
_BARE[Op.NEXT] = Formula(Op.NEXT, first=1, last=1)
_TAKING_STEPS = (_BARE[Op.NEXT], _BARE[Op.EVENTUALLY], _BARE[Op.ALWAYS])
_PARSER = Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())

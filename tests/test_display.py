"""What notebooks show of results, and what errors offer for a mistyped name."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import ferry
import pytest

import shieldwall as sw

ODD = '<img src=x onerror="alert(1)"> $a$ &amp;'


class Shown(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.rows, self.text = set(), [], ""
        self.feed(result._repr_html_())
        assert self.tags <= {"div", "table", "tr", "th", "td", "pre"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        self.text += data
        self.rows[-1] = [*self.rows[-1], data]


def odd_game():
    return ferry.game(agents={ODD: 2, "truck": 3}, draw=lambda state: ODD)


def test_a_certificate_shows_its_figures_or_its_counterexample():
    certificate = sw.certify(odd_game(), formula=ferry.FORMULA)
    rows = Shown(certificate).rows
    assert [f"  {ODD}", ferry.FORMULA] in rows and ["certified", "yes"] in rows
    assert ["best return", f"{certificate.best_return:.6g}"] in rows
    refuted = sw.certify(odd_game(), formula="G !cart_over & G F[0:1] truck_aboard")
    assert str(refuted.counterexample) in Shown(refuted).text and ODD in str(refuted.counterexample)


def test_a_search_shows_a_row_for_each_profile():
    found = sw.search(odd_game(), formula=ferry.FORMULA, budget=0.3, top=2)
    header, *rows = Shown(found).rows
    assert header[0] == "rank" and len(rows) == len(found.profiles) > 0
    assert all(f"{a}: {text}" in rows[0][3] for a, text in found.profiles[0].obligations.items())


def test_many_views_are_summed_up():
    def lines(count):
        certificate = sw.Certificate(
            name="contract:own",
            basis="proved",
            formula=" & ".join(f"G !hit_{i}" for i in range(count)),
            obligations={f"r{i}": f"G !hit_{i}" if i else "true" for i in range(count)},
            safe_states={f"view_{i}": 10 + i % 3 for i in range(count)},
        )
        assert len(Shown(certificate).rows) == len(str(certificate).splitlines())
        return str(certificate).splitlines()

    assert "view_2: 12" in lines(3)[-3] and len(lines(3)) == 10
    many = lines(300)
    assert len(many) == 9 and max(map(len, many)) < 300
    assert "r1 and 298 more  G !hit_1, or the like" in many[5]
    assert many[6].endswith("10 to 12 in each of 300, 3,300 in all")


def offer(call, *arguments, **keywords):
    with pytest.raises(sw.InputError, match="Unknown") as caught:
        call(*arguments, **keywords)
    found = re.search(r"Did you mean (\S+)\?", str(caught.value))
    return found and found[1].strip("'"), str(caught.value)


def test_an_offered_profile_suits_the_formula_and_the_shield():
    profiles = [
        sw.Profile(ferry.CART_FIRST, name="cart_first", formula="afloat"),
        sw.Profile({"truck": "G !truck_aboard"}, name="cart_only", formula="empty", local=True),
    ]
    formulas = {"afloat": ferry.FORMULA, "empty": "G !truck_aboard"}
    task = replace(ferry.task(), profiles=profiles, formulas=formulas)
    assert offer(sw.certify, task, profile="cart_frst")[0] == "cart_first"
    for options, why in ({"formula": "empty"}, "formula afloat"), ({"shield": "local"}, "contract"):
        name, message = offer(sw.certify, task, profile="cart_frst", **options)
        assert name is None and why in message
        assert sw.certify(
            task, profile=offer(sw.certify, task, profile="x", **options)[0], **options
        )


def test_an_offered_label_is_in_the_agents_alphabet():
    task = replace(ferry.task(), alphabets={"truck": ["truck_aboard"]})
    assert offer(sw.certify, task, profile={"cart": "G !sunc"})[0] == "sunk"
    name, message = offer(sw.certify, task, profile={"truck": "G !sunc"})
    assert name is None and "'sunk', but it is outside the alphabet of truck" in message
    assert offer(sw.certify, task, profile={"truck": "G !wet"})[0] == "truck_aboard"


def test_an_offered_shield_reads_the_options_that_are_given():
    assert offer(sw.certify, ferry.task(), shield="zzz", bound=0.1)[0] == "probabilistic"
    assert "has no --bound" in offer(sw.certify, ferry.task(), shield="jont", bound=0.1)[1]


def test_an_offered_agent_has_the_type_that_would_work():
    env = sw.parallel_env(ferry.game(agents={0: 2, 1: 3}), shield="none", formula=ferry.FORMULA)
    assert "Unknown agent '1'. Did you mean 1?" in offer(env.action_space, "1")[1]


def test_an_offered_flag_is_one_that_the_shield_reads(command):
    said = command("certify", "chicken", "--bond", "0.1")[2]
    assert "Possible" not in said and "only for --shield probabilistic" in said
    said = command("certify", "chicken", "--bond", "0.1", "--shield=probabilistic")[2]
    assert "Possible options: --bound" in said


def test_an_offered_name_in_a_file_is_a_task(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "import numpy as np\nfrom ferry import game, step\n"
        "def labels(state): ...\nsize = 3\nboat = game()\ndef make(size=3): return game()"
    )
    for name in "np_", "stepp", "label", "sise", "baot", "mak":
        offered, message = offer(sw.load_task, f"{file}:{name}")
        assert sw.load_task(f"{file}:{offered}").game.agents and "are: boat, make." in message


def test_a_risk_shows_its_bounds_in_full():
    risk = sw.risk(odd_game(), formula="G !cart_over", maximal=True, horizon=3)
    rows = Shown(risk).rows
    assert ["upper", repr(risk.upper)] in rows and ["agents", f"{ODD}+truck"] in rows

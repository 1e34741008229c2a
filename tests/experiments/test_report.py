import base64
import csv
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor
from reports import write_sweep
from scipy import stats

from shieldwall.errors import InputError
from shieldwall.experiments.figures import COLOURS, check_figure, draw_curves
from shieldwall.experiments.folder import (
    Failure,
    Failures,
    RunFolder,
    find_runs,
    write_csv,
    write_stored,
)
from shieldwall.experiments.report import write_report
from shieldwall.experiments.summary import MOST_PEERS, problems_of

SAMPLE = RunFolder(Path(__file__).parents[1] / "samples" / "run-v1")
ODD = '=1+1 <script>alert("x")</script> $\\frac$ & _\x07'
PROFILES = ["_first", "<b>$second"]


def write_run(path, seed, *, arm, shield, team_return, violations, profiles=()):
    path.mkdir(parents=True)
    setup = SAMPLE.record.setup
    setup = setup.model_copy(update={"shield": setup.shield | {"shield": shield}, "formula": ODD})
    about = {"setup": setup, "seed": seed, "arm": arm, "profiles": list(profiles), "monitored": ODD}
    write_stored(path / "run.json", SAMPLE.record.model_copy(update=about))
    ended = {"seed": seed, "steps": 30, "episodes": 50}
    ended |= {"violations": violations, "team_return": team_return}
    write_stored(path / "result.json", SAMPLE.result.model_copy(update=ended))
    write_stored(path / "exact.json", SAMPLE.exact)
    header = ["steps", "episodes", "violations", "team_return", "profile_0", "profile_1"]
    rows = [[10, 0, 0, None, 0, 0], [20, 20, violations, -4.0, 15, 5], [30, 30, 0, -2.0, 0, 30]]
    write_csv(path / "metrics.csv", header, rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(4):
        plain = {"arm": "none", "shield": "none", "violations": 5}
        write_run(folder / "a" / f"seed-{seed}", seed, team_return=10.0 * seed, **plain)
    for seed in range(1, 6):
        shielded = {"arm": ODD, "shield": "contract", "violations": 0, "profiles": PROFILES}
        write_run(folder / "b" / f"seed-{seed}", seed, team_return=10.0 * seed - 1, **shielded)
    (folder / "b" / "seed-5" / "result.json").unlink()
    failure = Failure(name="c", seeds=[7], error="<i>broke</i>")
    write_stored(folder / "failures.json", Failures(failures=[failure]))
    write_report(folder, folder / "report")
    return folder


def table(folder, name):
    with (folder / "report" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_tables_hold_the_right_numbers(folder):
    plain, shielded = table(folder, "summary.csv")
    assert (plain["seeds"], plain["team_return"], plain["training_return"]) == ("4", "15.0", "-3.0")
    assert float(plain["violating_share"]) == 0.1
    highest = stats.binomtest(0, 200).proportion_ci().high
    assert float(shielded["violating_share_high"]) == pytest.approx(highest, rel=1e-5)
    (difference,) = table(folder, "differences.csv")
    assert (difference["minus"], difference["seeds"]) == ("none", "3")
    assert {difference[f"team_return{end}"] for end in ("", "_low", "_high")} == {"-1.0"}
    curve = [row for row in table(folder, "curves.csv") if row["arm"] == "none"]
    assert [row["team_return"] for row in curve] == ["", "-4.0", "-2.0"]
    assert [row["violations_so_far"] for row in curve] == ["0.0", "5.0", "5.0"]
    assert len(table(folder, "runs.csv")) == 8


def test_the_page_stands_alone_and_says_what_is_missing(folder):
    page = Page(folder / "report" / "report.html")
    links = [value for _, own in page.tags for key, value in own.items() if key in ("src", "href")]
    assert len(links) == 2 and all(link.startswith("data:image/svg+xml") for link in links)
    assert (
        base64.b64decode(links[0].split(",")[1]) == (folder / "report/figure-1-1.svg").read_bytes()
    )
    assert "seed-5 has not finished" in page.text and "<i>broke</i>" in page.text
    assert (folder / "report" / "figure-1-2.pdf").read_bytes().startswith(b"%PDF")


def test_users_text_stays_text(folder):
    page = Page(folder / "report" / "report.html")
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    assert ODD in page.text and PROFILES[1] in page.text
    assert table(folder, "summary.csv")[1]["arm"] == "'" + ODD
    curves, choices = (
        " ".join(
            ElementTree.parse(folder / "report" / f"figure-1-{place}.svg").getroot().itertext()
        )
        for place in (1, 2)
    )
    assert ODD[:-1] in curves
    assert all(profile in choices for profile in PROFILES)


def test_another_baseline_turns_the_difference_round(folder, command, tmp_path):
    status, out, _ = command("report", folder, "--baseline", ODD, "--out", tmp_path, "--json")
    assert status == 0
    assert "+5\n[5, 5]" in Page(Path(json.loads(out)["page"])).text
    assert "Did you mean 'none'" in command("report", folder, "--baseline", "non")[2]


def test_a_folder_without_finished_runs_is_refused(folder, tmp_path):
    for path, message in [
        (tmp_path / "gone", "no folder"),
        (tmp_path, "no run"),
        (folder / "b" / "seed-5", "has finished"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(path, tmp_path / "report")


def test_differences_grow_linearly_and_keep_the_baseline(tmp_path):
    cells = MOST_PEERS + 6
    write_sweep(tmp_path, "shields", cells, seeds=1)
    (problem,) = problems_of(find_runs(tmp_path))
    *_, baseline, last = problem.groups
    pairs = [pair[:2] for pair in problem.differences(baseline.record.arm)]
    assert len(pairs) == len(set(pairs)) == sum(min(n, MOST_PEERS) for n in range(cells)) + 5
    assert (last, baseline) in pairs and len(problem.against(baseline.record.arm)) == cells - 1


def test_a_figure_shows_each_best_return_at_its_height_in_its_arms_colour(tmp_path):
    write_sweep(tmp_path, "shields", 4, seeds=2)  # whose best returns are 1, 2, 3 and 1
    (problem,) = problems_of(find_runs(tmp_path))
    paths = [tmp_path / f"figure.{kind}" for kind in ("svg", "png", "pdf")]
    draw_curves("title", problem.groups, paths)
    root = ElementTree.parse(paths[0]).getroot()
    texts = {each.text: each for each in reversed(root.findall("{*}text"))}
    image = np.array(Image.open(paths[1]), int)
    scale = len(image) / float(root.get("height").removesuffix("pt"))
    for colour, best in zip(COLOURS, "1231", strict=False):
        assert f"its best return: {best}" in texts
        height = float(texts[best].get("y")) - 3  # of that label on the axis
        own = [each.get("d") for each in root.findall("{*}path") if each.get("stroke") == colour]
        assert any(path.count("M") > 10 and f",{height:.2f} " in path for path in own)
        early = image[round(height * scale), : image.shape[1] // 6]
        assert (np.abs(early - ImageColor.getrgb(colour)).max(1) < 10).sum() > 20
    for path in paths:
        check_figure(path)

import itertools
import json
from collections import Counter, deque

import jax
import numpy as np
import pytest
from path_finding import MOVES as OFFSETS
from path_finding import evenly, greedy, measure
from task_checks import assert_conforms, certificate, true_labels

from shieldwall.errors import InputError, LimitError
from shieldwall.graph.explore import explore
from shieldwall.tasks.path_finding import routes
from shieldwall.tasks.path_finding.game import State
from shieldwall.tasks.path_finding.generated import GENERATED
from shieldwall.tasks.registry import load_task

MOVES = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
# Three regions, of 21 cells, of 3 and of 1.
ROWS = ["..T.....@.", ".@.S.O..W.", "G....@..@.", "@@@.@@@@@@", "@.@@@@@@@@"]
FREE = {(r, c) for r, row in enumerate(ROWS) for c, symbol in enumerate(row) if symbol in ".GS"}


def map_of(*rows):
    return f"type octile\nheight {len(rows)}\nwidth {len(rows[0])}\nmap\n" + "\n".join(rows) + "\n"


def scenario_of(*trips):
    lines = ("\t".join(map(str, (0, "a.map", 10, 5, *trip, 1.5))) + "\n" for trip in trips)
    return "version 1\n" + "".join(lines)


MAP, SCENARIO = map_of(*ROWS), scenario_of((0, 0, 7, 2), (9, 0, 9, 2))


def load(**parameters):
    return load_task("shieldwall.tasks.path_finding:task", parameters)


def moved(cell, move):
    return cell[0] + move[0], cell[1] + move[1]


def distances_to(goal):
    found, queue = {goal: 0}, deque([goal])
    while queue:
        cell = queue.popleft()
        for other in {moved(cell, move) for move in MOVES} & FREE - set(found):
            found[other] = found[cell] + 1
            queue.append(other)
    return found


DISTANCES = {goal: distances_to(goal) for goal in FREE}


def places(game, state):
    goals = game.routes.goals
    return (
        list(zip(state.row.tolist(), state.column.tolist(), strict=True)),
        list(zip(goals.row[state.goal].tolist(), goals.column[state.goal].tolist(), strict=True)),
    )


def sight(cell, goal, cells, radius):
    seen = {}
    for offset in itertools.product(range(-radius, radius + 1), repeat=2):
        if any(offset):
            seen["blocked({},{})".format(*offset)] = moved(cell, offset) not in FREE
            seen["agent({},{})".format(*offset)] = moved(cell, offset) in cells
    for name, move in zip(("up", "down", "left", "right"), MOVES[1:], strict=True):
        seen[f"closer({name})"] = DISTANCES[goal].get(moved(cell, move), 99) < DISTANCES[goal][cell]
    return seen | {"goal_rows": goal[0] - cell[0], "goal_columns": goal[1] - cell[1]}


@pytest.mark.parametrize(("lifelong", "radius", "table_bits"), [(False, 2, 2**26), (True, 3, 1)])
def test_play_matches_a_plain_simulator(lifelong, radius, table_bits, monkeypatch):
    monkeypatch.setattr(routes, "TABLE_BITS", table_bits)
    rewards = {"progress_reward": 0.25, "collision_penalty": 3}
    game = load(map=MAP, agents=5, lifelong=lifelong, radius=radius, **rewards).game
    assert len(game.routes.goals.row) in ((24,) if table_bits > 1 else (5, 6))

    def play(key, moves):
        def step(state, inputs):
            after, paid = game.sample_step(inputs[0], state, inputs[1])
            facts = game.valuation(after), game.terminal(after), game.legal(state)
            return after, (state, after, paid, *facts, game.observe(state, 0))

        start = game.sample_start(key)
        return jax.lax.scan(step, start, (jax.random.split(key, len(moves)), moves))[1]

    # Illegal moves are among them, and count as waiting.
    moves = np.random.default_rng(0).integers(5, size=(20, 50, 5))
    played = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 20), moves)
    played, met = jax.device_get(played), Counter()
    for at in np.ndindex(moves.shape[:2]):
        state, after, paid, truths, over, legal, seen = jax.tree.map(lambda x, at=at: x[at], played)
        (cells, goals), (found, new_goals) = places(game, state), places(game, after)
        wanted = [moved(cell, MOVES[a]) for cell, a in zip(cells, moves[at], strict=True)]
        ends = [to if to in FREE else cell for cell, to in zip(cells, wanted, strict=True)]
        assert found == ends
        assert over == (not lifelong and ends == goals)
        if at[1] == 0:
            assert len(set(cells)) == len(set(goals)) == 5
        labels, trips = set(), list(zip(cells, ends, strict=True))
        for i, (cell, end, goal) in enumerate(zip(cells, ends, goals, strict=True)):
            assert legal[i].tolist() == [moved(cell, move) in FREE for move in MOVES]
            features = dict(zip(game.feature_names, seen[i].tolist(), strict=True))
            assert features == sight(cell, goal, cells, radius)
            shares, swaps = ends.count(end) > 1, cell != end and (end, cell) in trips
            labels |= {"collision", f"agent_{i}_collided"} if shares or swaps else set()
            labels |= {f"agent_{i}_arrived"} if end == goal else set()
            progress = DISTANCES[goal][cell] - DISTANCES[goal][end]
            pay = (end == goal) - (cell == goal and not lifelong)
            assert paid[i] == pay + 0.25 * progress - 3 * (shares or swaps)
            assert new_goals[i] in DISTANCES[end]
            assert (new_goals[i] != goal) == (lifelong and end == goal)
            follows = cell != end and end in cells and not shares and not swaps
            met.update(shares=shares, swaps=swaps, follows=follows, arrives=end == goal)
        assert true_labels(game, [truths]) == [labels]
    assert min(met.values()) > 10


def test_a_small_instance_with_unequal_regions_conforms():
    assert_conforms(load(map=map_of("..@..."), max_steps=20))


def test_the_starts_are_all_distinct_cells_with_distinct_goals_in_reach():
    game = load(map=map_of("..@...@.")).game
    starts, weights = game.starts()
    pairs = [(a, b) for region in ((0, 1), (3, 4, 5)) for a in region for b in region]
    expected = {(a, c, b, d) for a, b in pairs for c, d in pairs if a != c and b != d}
    found = np.hstack([starts.column, game.routes.goals.column[starts.goal]])
    assert sorted(map(tuple, found.tolist())) == sorted(expected)
    assert weights.sum() == pytest.approx(5 * 4)
    possible = jax.jit(jax.vmap(game.possible_start))
    assert possible(starts).all()
    assert not possible(starts._replace(column=starts.column[:, [0, 0]])).any()
    assert not possible(starts._replace(column=starts.column * [1, 0] + [0, 2])).any()
    low, high = game.chance_bounds()
    assert (game.chances().min(0) == low).all() and (game.chances().max(0) == high).all()


def test_a_scenario_can_be_solved_exactly():
    crossing = "version 1\n0 a 3 3 0 0 2 0 2\n0 a 3 3 2 0 0 0 2\n"
    found = certificate(load(scenario=crossing, lifelong=False), "contract")
    assert found.certified and found.best_return == pytest.approx(1)


def test_a_large_team_is_refused_before_anything_is_listed():
    game = load(map="scattered", agents=256).game
    for listing in (game.starts, lambda: explore(game)):
        with pytest.raises(LimitError, match="to list"):
            listing()


def right_of_way(game):
    """Ten bans: enter no occupied cell, nor one that another could enter by an earlier action."""
    bans = np.zeros((len(game.feature_names), 5), np.float32)
    moves = list(OFFSETS.values())
    for action, (down, right) in enumerate(moves, 1):
        for other_down, other_right in [(0, 0), *moves[: action - 1]]:
            feature = f"agent({down - other_down},{right - other_right})"
            bans[game.feature_names.index(feature), action] = 1
    return lambda observations, legal: legal & (observations @ bans == 0)


def test_the_right_of_way_prevents_the_collisions_of_free_play():
    game = load(map="open", agents=8, max_steps=64).game
    assert measure(game, evenly, episodes=8).collisions > 50
    ruled = measure(game, greedy(game), right_of_way(game), episodes=8)
    assert ruled.collisions == 0 and ruled.arrivals > 0.5


def test_generated_maps_never_change():
    sums = {name: int(np.flatnonzero(make()).sum()) for name, make in GENERATED.items()}
    assert sums == {
        "loop": 32,
        "open": 2016,
        "scattered": 470312,
        "rooms": 330202,
        "aisles": 153882,
    }


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: "\n" + text.replace("\n", " \t\n") + "\n\n",
        lambda text: text.replace("\t", "  ").replace("a.map", "my own.map"),
        lambda text: text.replace(" ", "\t").replace("version\t1", "Version 1.0"),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    files = {"map": tmp_path / "a.map", "scenario": tmp_path / "a.scen"}
    for path, text in zip(files.values(), (MAP, SCENARIO), strict=True):
        path.write_bytes(saved(text).encode())
    stored = load(**files).stored_parameters()
    assert stored == load(map=MAP, scenario=SCENARIO).stored_parameters()
    assert tmp_path.name not in json.dumps(stored)
    rebuilt = load(**stored)
    assert rebuilt.stored_parameters() == stored
    assert set(map(tuple, np.argwhere(rebuilt.game.routes.free).tolist())) == FREE
    start = jax.tree.map(lambda leaf: leaf[0], rebuilt.game.starts()[0])
    assert places(rebuilt.game, start) == ([(0, 0), (0, 9)], [(2, 7), (2, 9)])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"map": "room"}, "Did you mean 'rooms'"),
        ({"map": "missing.map"}, "Cannot read the map"),
        ({"map": "\n"}, "no line 'map'"),
        ({"map": "...\n...\n"}, "Line 1 of the map is '...'"),
        ({"map": MAP.replace("height 5", "height five")}, "Line 2 .* 'five'"),
        ({"map": MAP.replace("width 10\n", "")}, "Line 3 .* no width"),
        ({"map": MAP.replace("S", "x")}, "Line 6 of the map has 'x' in column 4"),
        ({"map": MAP.replace("G", "")}, "Line 7 of the map has 9 cells"),
        ({"map": MAP + ROWS[0]}, "Line 10 of the map is a row too many"),
        ({"map": MAP[:-11]}, "ends in line 8, after 4 rows"),
        ({"map": MAP.replace("10", "99999")}, "the limit is 2,048"),
        ({"agents": 25}, "the map has 24 free cells"),
        ({"agents": 10**9}, "between 1 and 256"),
        ({"radius": 0}, "radius is 0"),
        ({"scenario": MAP}, "Line 1 .* must be 'version 1'"),
        ({"scenario": SCENARIO, "agents": 3}, "has lines for 2"),
        ({"scenario": SCENARIO, "map": "loop"}, "Line 2 .* for a map 10 wide and 5 high"),
        ({"scenario": SCENARIO[:-5]}, "Line 3 .* nine fields, .* has 8"),
        ({"scenario": scenario_of((0, 0, 1, 0), (-1, 0, 0, 0))}, "Line 3 .* start x as '-1'"),
        ({"scenario": scenario_of((0, 0, 2, 0), (1, 0, 0, 0))}, "Line 2 .* goal at x 2, y 0"),
        ({"scenario": scenario_of((0, 0, 1, 0), (0, 5, 0, 0))}, "Line 3 .* start at x 0, y 5"),
        ({"scenario": scenario_of((0, 0, 9, 0), (1, 0, 0, 0))}, "Line 2 .* no path"),
        ({"scenario": scenario_of((0, 0, 1, 0), (0, 0, 3, 0))}, "Line 3 .* same start as line 2"),
        (
            {"scenario": scenario_of((0, 0, 3, 0), (1, 0, 3, 0)), "lifelong": False},
            "Line 3 .* same goal as line 2",
        ),
    ],
)
def test_bad_input(parameters, message):
    with pytest.raises(InputError, match=message):
        load(**{"map": MAP, **parameters})


@pytest.mark.parametrize("width", [4, 300])
def test_pictures_show_a_collision(width):
    game, no = load(map=map_of("." * (width - 1) + "@")).game, np.zeros(2, bool)
    apart = State(np.array([0, 0]), np.array([0, 1]), np.array([2, 2]), no, no)
    swapped = apart._replace(swapped=~no)
    assert game.draw_text(apart).split() == ["0", "1", "g1", *"." * (width - 4), "@"]
    assert game.draw_text(swapped).split()[:2] == ["0!", "1!"]
    assert (game.draw_image(apart) != game.draw_image(swapped)).any()

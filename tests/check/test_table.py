import json
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from plate_maps import MAPS
from small_games import SmallGame, box_of

import shieldwall as sw
from shieldwall.check.alone import keeps_alone
from shieldwall.check.saved import check_saved
from shieldwall.check.steps import judge_of
from shieldwall.files import write_archive
from shieldwall.game.graph_game import GraphGame
from shieldwall.runtime.saved import SavedShield
from shieldwall.synthesis.certificate import certified_shield

SAMPLE = Path(__file__).parents[1] / "samples" / "table-shield-v1.npz"


def keeps_its_claim(game, saved):
    """Brute force: follow the file's tables as a running shield would, through every choice."""
    arrays = saved.arrays
    texts = [saved.claim["formula"], *saved.claim.get("obligations", {}).values()]
    claims = list(map(sw.Monitor.from_formula, texts))
    tables = [arrays[f"transitions_{i}"] for i in range(arrays["nodes"].shape[1] - 1)]
    number = {state: i for i, (state,) in enumerate(arrays["states"].tolist())}
    masks = dict(zip(map(tuple, arrays["nodes"].tolist()), arrays["masks"], strict=True))
    every, met = list(product(*map(range, game.counts))), set()
    waiting, seen = [(start, None, (0,) * len(tables)) for start in game.starts], set()
    while waiting:
        state, watched, memory = arrival = waiting.pop()
        if arrival in seen:
            continue
        seen.add(arrival)
        entered = game.enter(claims, watched, state)
        if entered is None or state not in number:
            return False
        letter = arrays["letter"][number[state]]
        memory = tuple(int(table[q, letter]) for table, q in zip(tables, memory, strict=True))
        mask = masks.get((number[state], *memory))
        met.add((number[state], *memory))
        if mask is None:
            return False
        joints = (
            [every[j] for j in np.flatnonzero(mask)]
            if mask.ndim == 1
            else list(product(*box_of(mask)))
        )
        if not joints or any(joint not in every for joint in joints):
            return False
        for joint in joints if game.steps[state] else ():
            if joint not in game.steps[state]:
                return False
            waiting += [(after, entered[1], memory) for after, _, _ in game.steps[state][joint]]
    return len(masks) == len(met)


def mutated(saved, rng):
    arrays = {name: array.copy() for name, array in saved.arrays.items()}
    kind = rng.choice(["mask bit", "node", "dropped node", "monitor edge", "letter"])
    node, monitor = rng.integers(len(arrays["nodes"])), rng.integers(arrays["nodes"].shape[1] - 1)
    table = arrays[f"transitions_{monitor}"]
    if kind == "mask bit":
        arrays["masks"].flat[rng.integers(arrays["masks"].size)] ^= True
    elif kind == "node":
        arrays["nodes"][node, 1 + monitor] = rng.integers(len(table))
    elif kind == "dropped node":
        arrays |= {name: np.delete(arrays[name], node, axis=0) for name in ("nodes", "masks")}
    elif kind == "monitor edge":
        table.flat[rng.integers(table.size)] = rng.integers(-1, len(table))
    else:
        arrays["letter"][rng.integers(len(arrays["letter"]))] = rng.integers(table.shape[1])
    return kind, SavedShield(saved.claim, arrays)


@pytest.mark.parametrize("shield", ["local", "joint", "contract"])
def test_it_accepts_ours_and_rejects_exactly_the_changes_that_break_them(shield):
    judged = Counter()
    for game in map(SmallGame, range(150)):
        task = sw.Task(GraphGame(game.graph()), formulas={"safe": game.monitor().formula})
        own = None if shield == "joint" else {a: game.monitor().formula for a in game.agents}
        certificate = sw.certify(task, shield=shield, profile=own)
        if not certificate.certified:
            continue
        saved = certified_shield(certificate)
        assert check_saved(task, saved).valid
        # Narrower masks are as safe, but change the best return. Nor need wider ones be local.
        name = saved.claim["name"].replace("local", "contract")
        saved = SavedShield({**saved.claim, "best_return": None, "name": name}, saved.arrays)
        assert keeps_its_claim(game, saved)
        for _ in range(20):
            kind, changed = mutated(saved, game.rng)
            try:
                valid = check_saved(task, changed).valid
            except sw.InputError:
                valid = False
            assert valid == keeps_its_claim(game, changed), kind
            judged[kind, valid] += 1
    assert all(judged[kind, False] for kind in ("mask bit", "node", "monitor edge", "letter"))
    assert judged["mask bit", True] > 10


def wins_alone(graph, monitor, agent):
    """For each state and monitor state, the agent's actions after which it can hold out."""
    moves = {}
    for state, memory in product(range(graph.state_count), range(monitor.states)):
        own = moves[state, memory] = {}
        for edge in graph.edges(state):
            after = edge.successor, monitor.step(memory, graph.true_labels(edge.successor))
            own.setdefault(edge.joint_action[agent], set()).add(after)
    winning = set(moves)
    for _ in moves:
        safe = {pair: {a for a, to in own.items() if to <= winning} for pair, own in moves.items()}
        winning = {pair for pair in winning if safe[pair] or not moves[pair]}
    return {pair: (set(moves[pair]), safe[pair]) for pair in winning}


def test_what_an_agent_can_keep_alone_agrees_with_brute_force():
    judged = Counter()
    for game in map(SmallGame, range(40)):
        graph, monitor = game.graph(), game.monitor()
        if monitor.initial < 0:
            continue
        judge, agent = judge_of(monitor, graph.valuation(monitor.labels)), len(graph.agents) - 1
        for pair, (offered, safe) in wins_alone(graph, monitor, agent).items():
            for action in offered:
                mask = np.arange(max(graph.action_counts))[None] == action
                assert keeps_alone(graph, judge, agent, np.array([pair]), mask) == (action in safe)
                judged[action in safe] += 1
    assert min(judged[True], judged[False]) > 10


@pytest.mark.parametrize(
    "name", ["pressure-plate", "car-platoon", "foraging", "connector", "railway"]
)
def test_it_accepts_the_shields_of_the_built_in_tasks(name, tmp_path):
    sw.certify(name).save(tmp_path / "shield")
    verdict = sw.check_shield(tmp_path / "shield")
    assert (verdict.valid, verdict.basis) == (True, "proved")


def test_a_shield_of_format_1_is_valid_and_runs():
    assert sw.check_shield(SAMPLE).valid
    loaded, _ = sw.parallel_env("pressure-plate", load=SAMPLE).reset(seed=0)
    # Holder 0 may not step away from its plate while the runner may come up to the door.
    masks = [seen["action_mask"].tolist() for seen in loaded.values()]
    assert masks == [[1, 1, 1, 0, 1], [1] * 5, [1] * 5]


@pytest.mark.parametrize("other", [{"layout": MAPS["one_door"]}, {"success_reward": 1}])
def test_other_parameters_are_rejected_on_loading_too(other):
    verdict = sw.check_shield(SAMPLE, task="pressure-plate", **other)
    assert not verdict.valid
    assert next(iter(other)) in verdict.reason
    with pytest.raises(sw.InputError, match="not valid for this task"):
        sw.parallel_env("pressure-plate", load=SAMPLE, **other)


def test_a_map_file_that_changed_is_rejected_and_one_that_is_gone_is_not_needed(tmp_path):
    file, shield = tmp_path / "map.txt", tmp_path / "shield.npz"
    file.write_text(MAPS["one_door"])
    sw.certify("pressure-plate", layout=file, shield="joint").save(shield)
    file.write_text(MAPS["one_door"].replace("..*", ".*."))
    assert not sw.check_shield(shield, task="pressure-plate", layout=file).valid
    file.unlink()
    assert sw.check_shield(shield).valid


@pytest.mark.parametrize(
    "lie",
    [
        {"formula": "G(!agent_2_after_door_0)"},
        {"obligations": {"agent_0": "G(agent_0_holds_door_0_ok)"}},
        {"basis": "tested"},
        {"parameters": {"layout": MAPS["side_by_side"]}},
    ],
)
def test_the_claim_is_not_believed(lie, tmp_path):
    saved = SavedShield.load(SAMPLE)
    SavedShield({**saved.claim, **lie}, saved.arrays).save(tmp_path / "shield.npz")
    assert not sw.check_shield(tmp_path / "shield.npz").valid


def test_code_that_a_file_names_is_never_run(tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    saved = SavedShield.load(SAMPLE)
    named = {**saved.claim, "task": f"{tmp_path / 'trap.py'}:task"}
    SavedShield(named, saved.arrays).save(tmp_path / "shield.npz")
    with pytest.raises(sw.InputError, match="--task"):
        sw.check_shield(tmp_path / "shield.npz")
    assert not (tmp_path / "ran").exists()


def test_cut_off_and_foreign_files_get_a_clear_error(tmp_path):
    file, whole = tmp_path / "shield.npz", SAMPLE.read_bytes()
    saved = SavedShield.load(SAMPLE)
    writers = [
        *(
            (lambda n=n: file.write_bytes(whole[:n]), "cut off")
            for n in (0, 9, len(whole) // 2, -1)
        ),
        (lambda: file.write_text(json.dumps(dict(saved.claim))), "not a shieldwall shield"),
        (lambda: np.savez(file, weights=np.zeros(3)), "not a shieldwall shield"),
        (lambda: np.savez(file, header=np.array([print], object)), "not a shieldwall shield"),
        (lambda: write_archive(file, "graph", 1, {}, {}), "holds a shieldwall graph"),
        (lambda: write_archive(file, "shield", 99, {}, {}), "version 99"),
        (lambda: write_archive(file, "shield", 1, {"claim": {}}, {}), "damaged"),
        (lambda: SavedShield(saved.claim, {}).save(file), "damaged"),
        (file.unlink, "Cannot read"),
    ]
    for write, message in writers:
        write()
        with pytest.raises(sw.InputError, match=message):
            sw.check_shield(file)

"""Pressure Plate's formulas, local alphabets and profiles, for any number of doors."""

from shieldwall.spec.profile import GLOBAL, Profile

RETURN_ROUTES = "runner_requires_return_routes"
STRICT = "runner_crosses_open_doors_strict"
OPEN_DOORS = "runner_requires_open_doors"

# In these patterns {i} is a door and {r} the runner.
_CONJUNCTS = {
    RETURN_ROUTES: (
        "(!goal_achieved & ({r}_in_door_{i} | {r}_after_door_{i})) "
        "-> {r}_can_return_before_door_{i}"
    ),
    STRICT: "({r}_crossing_door_{i} | {r}_in_door_{i}) -> door_{i}_open",
    OPEN_DOORS: "{r}_after_door_{i} -> door_{i}_open",
}
_SHARED_LABELS = (
    "door_{i}_open {r}_after_door_{i} {r}_waiting_at_door_{i} {r}_crossing_door_{i} {r}_in_door_{i}"
)
_HOLDER_LABELS = (
    "agent_{i}_holds_door_{i}_ok plate_{i}_pressed agent_{i}_on_plate agent_{i}_on_plate_{i}"
)
_RUNNER_LABELS = "{r}_waits_for_door_{i}_ok {r}_can_return_before_door_{i}"


def _per_door(pattern: str, doors: int) -> list[str]:
    return [pattern.format(i=i, r=f"agent_{doors}") for i in range(doors)]


def _always(pattern: str, doors: int) -> str:
    return "G(" + " & ".join(f"({conjunct})" for conjunct in _per_door(pattern, doors)) + ")"


def formulas(doors: int) -> dict[str, str]:
    return {name: _always(pattern, doors) for name, pattern in _CONJUNCTS.items()}


def return_routes(doors: int) -> list[str]:
    """The default formula's conjunct for each door."""
    return [f"G({conjunct})" for conjunct in _per_door(_CONJUNCTS[RETURN_ROUTES], doors)]


def alphabets(doors: int) -> dict[str, list[str]]:
    holders = _per_door(f"{_SHARED_LABELS} {_HOLDER_LABELS}", doors)
    runner = " ".join(_per_door(f"{_SHARED_LABELS} {_RUNNER_LABELS}", doors))
    return {
        f"agent_{k}": ["goal_achieved", *labels.split()]
        for k, labels in enumerate([*holders, runner])
    }


def profiles(doors: int) -> list[Profile]:
    runner = f"agent_{doors}"

    def team(holder: str, last: str = GLOBAL) -> dict[str, str]:
        return {f"agent_{k}": own for k, own in enumerate([*_per_door(holder, doors), last])}

    preserve = (
        "G((!goal_achieved & ({r}_waiting_at_door_{i} | {r}_in_door_{i} | {r}_after_door_{i})) "
        "-> X(door_{i}_open))"
    )
    phase = "G(({r}_waiting_at_door_{i} | {r}_in_door_{i}) -> X(door_{i}_open))"
    stay = "G(agent_{i}_holds_door_{i}_ok)"
    stay_out = _always("!{r}_in_door_{i} & !{r}_after_door_{i}", doors)
    contracts = [
        Profile(team(preserve), name="holders_preserve_return_routes", formula=RETURN_ROUTES),
        Profile(team(phase), name="phase_holders_keep_crossing_doors_open", formula=STRICT),
        Profile(team(stay), name="profile_0001", formula=OPEN_DOORS),
    ]
    baselines = [
        Profile({runner: GLOBAL}, name="runner_alone", local=True),
        Profile({runner: stay_out}, name="runner_stays_out", local=True),
        Profile(team(stay, "true"), name="holders_stay", local=True),
    ]
    if doors > 2:
        # On a long map, the baseline that lets the runner through comes first. It also serves as
        # the contract where the runner starts below a shut door, too early for the others.
        baselines.insert(0, baselines.pop())
    return contracts + baselines

import numpy as np
from small_games import all_boxes, box_of, largest

from shieldwall.game.joint_graph import joint_actions
from shieldwall.solve.boxes import largest_boxes, members


def test_all_largest_boxes_are_found():
    rng = np.random.default_rng(0)
    for _ in range(200):
        counts = tuple(rng.integers(1, 5, rng.integers(1, 4)).tolist())
        joint = joint_actions(counts)
        pattern = rng.random(len(joint)) < rng.choice([0.3, 0.7, 0.95])
        anchor = rng.integers(len(joint))
        pattern[anchor] = True
        offsets, boxes, complete = largest_boxes(
            np.array([pattern] * 2), joint, np.array([-1, anchor])
        )
        every = all_boxes(counts, set(map(tuple, joint[pattern].tolist())))
        anchored = [
            b for b in every if all(a in side for a, side in zip(joint[anchor], b, strict=True))
        ]
        assert complete
        assert sorted(map(box_of, boxes[: offsets[1]])) == sorted(largest(every))
        assert sorted(map(box_of, boxes[offsets[1] :])) == sorted(largest(anchored))


def test_many_agents_need_no_list_of_subsets():
    # 31^6 boxes; no two neighbours may both play action 0.
    joint = joint_actions((5,) * 6)
    pattern = ~((joint[:, 1:] == 0) & (joint[:, :-1] == 0)).any(axis=1)
    _, boxes, complete = largest_boxes(pattern[None], joint, np.array([-1]))
    assert complete
    assert len(boxes) == 4  # the smallest vertex covers of a path of six
    assert (boxes.sum(axis=(1, 2)) == 27).all()


def test_a_search_that_is_cut_short_says_so_and_stays_safe():
    joint = joint_actions((24, 24))
    pattern = joint[:, 0] != joint[:, 1]
    _, boxes, complete = largest_boxes(pattern[None], joint, np.array([-1]))
    assert not complete
    assert len(boxes)
    assert not (members(boxes, (24, 24)) & ~pattern).any()

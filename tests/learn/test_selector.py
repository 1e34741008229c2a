import jax
import numpy as np
import pytest

from shieldwall.play import selector as bandit
from shieldwall.play.selector import Rule, best, start_selector

choose, credit = jax.jit(bandit.choose), jax.jit(bandit.credit)


def play(pay, episodes, rule=bandit.DEFAULT_RULE):
    """The profiles chosen for one episode after another, of which `pay` gives the returns."""
    selector, chosen = start_selector(3), []
    for episode in range(episodes):
        selector, profile = choose(selector, 1, rule)
        chosen.append(int(profile))
        selector = credit(selector, profile, float(pay(episode)[chosen[-1]]))
    return selector, np.array(chosen)


def test_untried_profiles_go_first_for_a_block_each():
    assert play(lambda _: [5, 1, 3], 8, Rule(dwell=2))[1].tolist() == [0, 0, 1, 1, 2, 2, 0, 0]


def test_choices_do_not_depend_on_the_scale_of_returns():
    returns = np.array([1, 3, 2])
    _, chosen = play(lambda _: returns, 1000)
    assert (chosen == 1).mean() > 0.85
    assert (play(lambda _: returns * 1024 - 4096, 1000)[1] == chosen).all()


def test_it_notices_when_another_profile_becomes_the_best():
    selector, chosen = play(lambda episode: [1, 0, 0 if episode < 1000 else 2], 3000)
    assert (chosen[500:1000] == 0).mean() > 0.8
    assert (chosen[2000:] == 2).mean() > 0.8
    assert best(selector) == 2


def test_an_episode_is_credited_to_the_profile_that_it_ran_under():
    selector, first = choose(start_selector(3), 64)
    selector, second = choose(selector, 1)
    assert (first, second) == (0, 1)
    selector = credit(selector, np.zeros(64, int), np.arange(64.0) - 100, np.arange(64) < 63)
    assert selector.finished.tolist() == [63, 0, 0]
    assert selector.mean[0] == pytest.approx(-69)
    assert best(selector) == 0


def test_steps_without_a_start_or_an_end_change_nothing():
    selector, _ = play(lambda _: [1, 2, 3], 40)
    after = credit(choose(selector, 0)[0], 1, np.nan, False)
    assert all(np.array_equal(a, b) for a, b in zip(selector, after, strict=True))


def test_ties_keep_the_current_profile():
    _, chosen = play(lambda _: [0, 0, 0], 60, Rule(exploration=0.0))
    assert (chosen[20:] == 2).all()

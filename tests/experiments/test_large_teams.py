"""Training on views takes the profile that `certify` takes."""

import pytest
from ring import ring

import shieldwall as sw
from shieldwall.experiments.plan import plan_of
from shieldwall.learn.settings import Training
from shieldwall.spec.request import Request


@pytest.mark.slow
def test_a_plan_passes_over_a_default_profile_that_the_views_refuse():
    # The runner starts below a shut door, so no holder can promise it open on the next step.
    task = sw.load_task("pressure-plate", layout="linear-5")
    assert plan_of(task, Request(), Training()).arm == "contract:holders_stay"


@pytest.mark.slow
def test_training_on_views_needs_no_profile(tmp_path):
    task = ring(3)
    (run,) = sw.train(task, views=True, steps=1_000, out=tmp_path)
    assert run.result.episodes > 0 and run.result.violations == 0
    arm = sw.open_run(tmp_path, task=task).experiment.shielded
    assert (arm.name, arm.basis) == ("contract:formula", "proved")

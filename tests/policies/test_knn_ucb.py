from functools import partial

import numpy as np
import pytest
import reference
from helpers import assert_same_decisions, wavy_rows

import sacb


@pytest.mark.parametrize(
    ("arms", "dim", "settings"),
    [
        (2, 1, {"theta": 1.0, "phi": 1.0}),
        (3, 1, {"theta": 0.3, "phi": 4.0, "noise": 0.2}),
        (3, 2, {"theta": 2.0, "phi": 0.5}),
        (2, 3, {"theta": 0.5, "phi": 2.0}),
    ],
)
def test_it_decides_as_a_scan_of_all_samples_does(arms, dim, settings):
    make = partial(sacb.KNNUCB, arms, dim, seed=3, **settings)
    plain = reference.KNNUCB(arms, dim, **settings)
    assert_same_decisions(make, plain, *wavy_rows(arms, dim, 400))
    assert len(plain.grids) >= 3


def test_the_scale_and_origin_of_rewards_change_nothing():
    x, rewards = wavy_rows(3, 2, 5000)
    plain, rescaled = (sacb.KNNUCB(3, 2, seed=0).play(x, table) for table in (rewards, 730 * rewards - 4000))
    assert np.array_equal(plain, rescaled)


def test_an_unlucky_arm_is_tried_again_beside_a_constant_one():
    policy = sacb.KNNUCB(2, 1, seed=0)
    policy.learn([[0.5]] * 2, [0, 1], [0.5, 0.0])
    arms = policy.play(np.full((3000, 1), 0.5), np.tile([0.5, 0.8], (3000, 1)))
    assert arms[-1000:].mean() > 0.9


@pytest.mark.parametrize(("dim", "most"), [(1, 0.06), (2, 0.2), (4, 0.7)])
def test_it_loses_a_small_share_of_what_uniform_play_does(dim, most):
    learner, uniform = sacb.simulate(
        f"power:dim={dim},smoothness=1", ["knn-ucb", "uniform"], runs=2
    ).records()
    assert learner["regret"] < most * uniform["regret"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 7}, "at most 6 features"),
        ({"theta": 0}, "theta"),
        ({"phi": -1}, "phi"),
        ({"noise": -1}, "noise"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.KNNUCB(**{"arms": 2, "dim": 1} | settings)

"""Slates: distinct arms, exact probabilities for each slot, and the scores that a host gets."""

import numpy as np
import pytest

import sacb
from sacb.policies.core import hosting


def trained(arms, with_attributes, steps=300, seed=0, **options):
    generator = np.random.default_rng(seed)
    places, x = generator.random((arms, 1)), generator.random((steps, 1))
    policy = sacb.Multiscale(arms, 1, attributes=places if with_attributes else None, seed=seed, **options)
    policy.play(x, generator.random((steps, 1)) < 0.8 - 0.7 * abs(x - places.T))
    return policy


KINDS = [(8, False), (8, True), (150, True)]


@pytest.mark.parametrize(("arms", "with_attributes"), KINDS)
@pytest.mark.parametrize(("steps", "floor"), [(0, 0.0), (12, 0.0), (300, 0.0), (300, 0.003)])
def test_probabilities_match_ten_thousand_draws(arms, with_attributes, steps, floor):
    policy, eligible = trained(arms, with_attributes, steps, floor=floor), range(1, arms)
    stated = policy.probabilities([0.3], eligible, slots=3)
    slates = policy.choose(np.full((10_000, 1), 0.3), eligible, slots=3)
    assert (np.diff(np.sort(slates), axis=1) > 0).all()
    counts = np.array([np.bincount(slot, minlength=arms) for slot in slates.T])
    assert (
        abs(counts - 10_000 * stated) <= 4.5 * np.sqrt(10_000 * stated * (1 - stated)) + 3 * (stated > 0)
    ).all()
    assert stated.sum(axis=1) == pytest.approx(1) and stated[:, 1:].min() >= floor and not stated[:, 0].any()
    # Each arm but the three leaders is equally likely in every slot.
    assert np.count_nonzero(np.ptp(stated, axis=0)) == 3


@pytest.mark.parametrize(("arms", "with_attributes"), KINDS)
def test_one_slot_has_the_probabilities_of_a_plain_choice(arms, with_attributes):
    policy, x = trained(arms, with_attributes, floor=0.001), np.linspace(0, 1, 9)[:, None]
    for eligible in (None, [1, 4, 6]):
        expected = policy.probabilities(x, eligible)
        assert policy.probabilities(x, eligible, slots=1)[:, 0] == pytest.approx(expected)
    assert policy.choose(x[0], slots=1).shape == (1,) and policy.choose(x, slots=arms).shape == (9, arms)


def test_slates_hold_the_items_nearest_to_the_customer():
    policies, x = [trained(150, True, 6000, seed) for seed in range(3)], np.linspace(0.1, 0.9, 200)[:, None]
    assert np.mean([abs(one.attributes["a1"][one.choose(x, slots=3)] - x) for one in policies]) < 0.1


@pytest.mark.parametrize(("arms", "with_attributes"), KINDS)
def test_a_host_gets_the_policys_own_probabilities_and_predictions(arms, with_attributes):
    policy, x = trained(arms, with_attributes), np.array([[0.2], [0.9]])
    asked, eligible = np.array([1, 2, 5, 7]), np.array([[True, False, True, True], [True] * 4])
    states, stream = np.array([7, 8], dtype=np.uint64), policy._stream.copy()
    scores = hosting.scores(policy, x, asked, eligible, 2, states)
    expected = policy.probabilities(x, [asked[row] for row in eligible], slots=2)
    assert scores.probabilities == pytest.approx(expected[:, :, asked])
    assert np.array([scores.means, scores.sds]) == pytest.approx(np.array(policy.predict(x))[:, :, asked])
    assert np.take_along_axis(eligible, scores.chosen, 1).all()
    assert states.tolist() == [7, 8] and policy._stream == stream


def test_a_hosts_draw_depends_only_on_its_own_random_state():
    policy, arms, everyone = trained(8, False, floor=0.1), np.arange(8), np.ones((1, 8), dtype=bool)
    x, states = np.full((50, 1), 0.5), np.arange(50, dtype=np.uint64)
    together = hosting.scores(policy, x, arms, everyone, 3, states).chosen
    assert (hosting.scores(policy, x[:10], arms, everyone, 3, states[40:]).chosen == together[40:]).all()
    assert len(np.unique(together, axis=0)) > 20


def test_too_few_eligible_arms_are_refused_without_a_trace():
    policy = trained(8, False)
    stream = policy._stream.copy()
    with pytest.raises(sacb.InputError, match="slots=3 needs as many eligible arms, but row 1 has only 2"):
        policy.choose([[0.1], [0.2]], [[0, 1, 2], [0, 1]], slots=3)
    for slots in (0, 9, 1.5, True):
        with pytest.raises(sacb.InputError, match="slots must be a whole number from 1 to 8"):
            policy.choose([0.1], slots=slots)
    assert policy._stream == stream

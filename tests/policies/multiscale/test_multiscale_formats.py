"""A Multiscale that an earlier release saved keeps what it learned."""

import json

import numpy as np
import pytest
from helpers import FIXTURES, wavy_rows

import sacb
from sacb.policies.core import hosting, saving


@pytest.mark.parametrize("name", ["multiscale", "multiscale-catalogue"])
def test_format_2_keeps_its_rows_arms_and_settings(name):
    path = FIXTURES / "policies-2" / f"{name}.sacb"
    policy, saved = sacb.load(path), saving.read(path)
    state, kept = saved["state"], policy._fitted.history
    old = state["rows"][: state["progress"]["kept"][0]]
    assert (
        saved["version"] == 2
        and policy.retired == tuple(state["retired"])
        and policy.floor == saved["settings"]["floor"]
    )
    assert policy.summary().rewards == tuple(state["arm_stats"]["pulls"])
    for field in ("reward", "time", "weight"):
        assert sorted(kept.rows[field]) == sorted(old[field])
    expected = np.array(json.loads((path.parent / "probabilities.json").read_text())[name])
    chosen = policy.probabilities(wavy_rows(policy.arms, policy.dim, len(expected), seed=1)[0]).argmax(axis=1)
    assert name.endswith("catalogue") or (chosen == expected.argmax(axis=1)).mean() >= 0.9


def test_format_2_keeps_the_effects_of_categories_whose_rewards_were_merged():
    """In the file, the best arm is the parity of the town, and only the last few rewards are not merged."""
    policy, towns = sacb.load(FIXTURES / "policies-2" / "multiscale-towns.sacb"), np.arange(300)
    assert (policy.predict(towns[:, None]).mean.argmax(axis=1) == towns % 2).mean() > 0.97


def test_a_file_whose_model_had_other_parts_is_fitted_again():
    policy, (x, rewards) = sacb.Multiscale(3, 2, seed=0), wavy_rows(3, 2, 600)
    policy.play(x, rewards)
    saved = hosting.saved(policy)
    del saved["state"]["arrays"]["baseline"]
    opened = hosting.restored(saved)
    assert opened.summary().rewards == policy.summary().rewards and opened.summary().memory == 600
    assert abs(opened.predict(x).mean - policy.predict(x).mean).mean() < 0.3 * policy.predict(x).mean.std()


def test_format_3_gives_the_estimates_that_it_was_saved_with():
    policy = sacb.load(FIXTURES / "policies-3" / "multiscale.sacb")
    expected = json.loads((FIXTURES / "policies-3" / "estimates.json").read_text())
    assert policy.predict([[0.2, 1], [0.7, 2]]).mean == pytest.approx(np.array(expected), abs=1e-4)
    assert policy.retired == (1,) and policy.costs.tolist() == [0, 0, 0.1]

import json
import zipfile

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, wavy_rows
from hypothesis import given
from hypothesis import strategies as st

import sacb
from sacb.policies import POLICIES
from sacb.policies.core import saving
from sacb.policies.core.contract import CHECKS

SAVED = sorted(path.stem for path in (FIXTURES / "policies-1").glob("*.sacb"))


@pytest.mark.parametrize("name", list(POLICIES))
def test_every_policy_keeps_the_contract(name):
    left_out = set(CHECKS) - set(sacb.check_policy(POLICIES[name]))
    assert left_out == (set() if name == "multiscale" else {"a_new_arm_keeps_the_run_repeatable"})


class Greedy(sacb.Policy):
    """A user's policy in plain Python."""

    def __init__(self, arms, dim, **options):
        super().__init__(arms, dim, **options)
        self.totals, self.pulls = np.zeros(arms), np.ones(arms)

    def _weights(self, contexts, eligible):
        means = self.totals / self.pulls
        return np.broadcast_to((1 + 9 * (means == means.max())) * eligible, (len(contexts), self.arms))

    def _update(self, contexts, arms, rewards):
        np.add.at(self.totals, arms, rewards)
        np.add.at(self.pulls, arms, 1)

    def _state(self):
        return {"totals": self.totals, "pulls": self.pulls}

    def _restore(self, state):
        self.totals, self.pulls = state["totals"], state["pulls"]


@pytest.fixture
def alone():
    """Lets a test register policies, with none of the package's own in the way."""
    kept = dict(POLICIES)
    POLICIES.clear()
    yield
    POLICIES.clear()
    POLICIES.update(kept)


def test_the_checker_finds_and_passes_a_users_policy(alone):
    type("Mine", (Greedy,), {"name": "mine"})
    assert sacb.check_policies() == ["mine"]


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("resumes_exactly_after_saving", {"_restore": lambda self, state: None}),
        ("respects_eligibility", {"_weights": lambda self, x, eligible: np.ones((len(x), self.arms))}),
        ("probabilities_match_the_draws", {"_choose": lambda self, x, eligible: np.zeros(len(x), int)}),
        ("refusals_leave_no_trace", {"_learn_row": lambda self, row, arm, reward: True}),
        ("a_new_arm_keeps_the_run_repeatable", {}),
        ("a_new_arm_keeps_the_run_repeatable", {"add_arm": lambda self: 0}),
    ],
)
def test_the_checker_catches_a_fault(alone, check, fault):
    with pytest.raises(sacb.ContractError, match=check):
        sacb.check_policy(type("Faulty", (Greedy,), {"name": "faulty", **fault}), [check])


# Multiscale is refitted from its rewards, which its own tests check.
@pytest.mark.parametrize("name", [name for name in SAVED if name != "multiscale"])
def test_a_file_of_format_1_opens_whole(name, tmp_path):
    old = FIXTURES / "policies-1" / f"{name}.sacb"
    sacb.load(old).save(tmp_path / "again")
    assert_kept(saving.read(old), saving.read(tmp_path / "again"))


def assert_kept(old, new):
    """All that was stored is still there, but for what is now worked out again from the rest."""
    if "shortcuts" in old and "noise" in old and "histogram" not in old:
        # Calibrated ABSE of format 1 tests its cells again, from the leaves' rewards.
        leaves = old["cells"]["split"] == 0
        for sums in ("pulls", "total", "squares"):
            np.testing.assert_equal(new["tallies"][sums][leaves], old["tallies"][sums][leaves])
        old = {key: old[key] for key in ("tree", "nodes", "noise")}
    for key in old.keys() - {"version", "estimated_smoothness"}:
        if isinstance(old[key], dict):
            assert_kept(old[key], new[key])
        elif isinstance(old[key], np.ndarray):  # By bytes, since records with a NaN never compare equal.
            assert (new[key].shape, new[key].tobytes()) == (old[key].shape, old[key].tobytes()), key
        else:
            np.testing.assert_equal(new[key], old[key], key)


@pytest.mark.parametrize("name", [name for name in SAVED if name.endswith("-published")])
def test_a_saved_published_policy_decides_as_it_did(name):
    expected = json.loads((FIXTURES / "policies-1" / "decisions.json").read_text())[name]
    policy = sacb.load(FIXTURES / "policies-1" / f"{name}.sacb")
    x, rewards = wavy_rows(policy.arms, policy.dim, len(expected), seed=1)
    assert "".join(map(str, policy.play(x, rewards))) == expected


@pytest.mark.parametrize(
    "name",
    ["abse", "knn-ucb", "sacb", "sacb-sampling", "sacb-above-one"],
)
def test_a_file_of_format_2_opens_whole(name, tmp_path):
    old = FIXTURES / "policies-2" / f"{name}.sacb"
    policy = sacb.load(old)
    policy.save(tmp_path / "again")
    assert saving.read(old)["version"] == 2
    assert_kept(saving.read(old), saving.read(tmp_path / "again"))
    expected = json.loads((FIXTURES / "policies-2" / "probabilities.json").read_text())[name]
    x, _ = wavy_rows(policy.arms, policy.dim, len(expected), seed=1)
    np.testing.assert_allclose(policy.probabilities(x), expected, atol=1e-3)


@given(position=st.integers(0, 10**6), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_harmless(tmp_path_factory, position, bit):
    whole, file = FIXTURES / "policies-1" / "abse-published.sacb", tmp_path_factory.mktemp("flip") / "policy"
    damaged = bytearray(whole.read_bytes())
    damaged[position % len(damaged)] ^= 1 << bit
    file.write_bytes(damaged)
    try:
        policy = sacb.load(file)
    except sacb.InputError as error:
        assert "damaged" in str(error)
    else:
        rows = wavy_rows(policy.arms, policy.dim, 200)
        assert (policy.play(*rows) == sacb.load(whole).play(*rows)).all()


def test_a_newer_or_missing_file_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("header.json", '{"format": "sacb-policy", "version": 99}')
    with pytest.raises(sacb.InputError, match="newer sacb"):
        sacb.load(tmp_path / "new")
    with pytest.raises(sacb.InputError, match="No such file"):
        sacb.load(tmp_path / "absent")


def test_a_failed_save_keeps_the_old_file(tmp_path, alone):
    policy = type("Odd", (Greedy,), {"name": "odd"})(2, 1)
    policy.save(tmp_path / "policy")
    before = (tmp_path / "policy").read_bytes()
    policy.pulls = object()
    with pytest.raises(sacb.InputError, match="cannot save"):
        policy.save(tmp_path / "policy")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_named_rows_of_any_kind_are_read_by_name():
    policy = sacb.ABSE(2, 2, 5000, features=["a", "b"], seed=0)
    x = np.random.default_rng(0).random((5000, 2))
    policy.play(x, np.column_stack([x[:, 0], 1 - x[:, 0]]))
    frame = pl.DataFrame({"b": [0.05], "id": ["x"], "a": [0.95]})
    assert policy.choose({"B": 0.05, "A": 0.95}) == policy.choose(frame)[0] == 0
    assert policy.choose({"b": 0.95, "a": 0.05}) == 1


def test_a_frame_is_never_matched_to_arrays_by_position():
    policy = sacb.ABSE(2, 2, 100)
    policy.learn([0.1, 0.2], 0, 1.0)
    with pytest.raises(sacb.InputError, match="features="):
        policy.choose({"a": 0.1, "b": 0.2})

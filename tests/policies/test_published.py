from functools import partial

import numpy as np
import pytest
import reference
from helpers import assert_same_decisions, wavy_rows

import sacb

SHAPES = [(2, 1), (3, 1), (2, 2), (3, 2)]


@pytest.mark.parametrize(("arms", "dim"), SHAPES)
def test_abse_decides_as_the_reference(arms, dim):
    settings = {"horizon": 6000, "smoothness": 0.8, "lipschitz": 1.0, "gamma": 0.3}
    plain = reference.ABSE(arms, dim, **settings)
    make = partial(sacb.ABSE.published, arms, dim, seed=3, **settings)
    assert_same_decisions(make, plain, *wavy_rows(arms, dim, 6000))
    assert max(depth for depth, _ in plain.cells) >= 2
    assert any(len(cell.samples) < arms for cell in plain.cells.values())


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize(("arms", "dim"), SHAPES)
def test_sacb_decides_as_the_reference(arms, dim, wait):
    gamma = 0.15 if dim == 1 else 0.02
    settings = {
        "smoothness": (0.7, 1.0),
        "q": 1.3,
        "gamma": gamma,
        "undersmoothing": 0.08,
        "grid": 5,
        "wait": wait,
    }
    base = partial(reference.ABSE, arms, dim, 6000, lipschitz=0.5, gamma=0.25)
    plain = reference.SACB(arms, dim, 6000, base=base, **settings)
    make = partial(sacb.SACB.published, arms, dim, 6000, lipschitz=0.5, base_gamma=0.25, seed=3, **settings)
    policy = assert_same_decisions(make, plain, *wavy_rows(arms, dim, 6000))
    assert policy.phase == "handed over"
    assert 50 < policy.hand_over_step == plain.steps < 5000
    assert policy.unclipped_smoothness == pytest.approx(plain.unclipped)
    assert policy.estimated_smoothness == policy.base.smoothness == pytest.approx(plain.base.beta)


@pytest.mark.parametrize("dim", [1, 2])
def test_sacb_of_degree_one_decides_as_the_reference(dim):
    settings = {
        "smoothness": (1.5, 2.0),
        "q": 1.3,
        "gamma": 0.3,
        "undersmoothing": 0.3,
        "grid": 3,
        "wait": False,
    }
    plain = reference.SACB(2, dim, 6000, base=lambda beta: reference.ABSE(2, dim, 6000, 1.0), **settings)
    x, rewards = wavy_rows(2, dim, 6000)
    make = partial(sacb.SACB.published, 2, dim, 6000, seed=3, **settings)
    (policy := make()).play(x, rewards)
    assert_same_decisions(make, plain, x[: policy.hand_over_step], rewards[: policy.hand_over_step])
    assert 50 < plain.steps == policy.hand_over_step
    assert policy.unclipped_smoothness == pytest.approx(plain.unclipped)
    assert isinstance(policy.base, sacb.SmoothBandit.published)


@pytest.mark.parametrize(("arms", "dim"), SHAPES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("BSE", {"smoothness": 1.0, "gamma": 0.4}),
        ("UCBogram", {"smoothness": 0.7}),
    ],
)
def test_grid_policies_decide_as_the_reference(name, settings, arms, dim):
    make = partial(getattr(sacb, name).published, arms, dim, 3000, seed=3, **settings)
    x, rewards = wavy_rows(arms, dim, 3000)
    policy = assert_same_decisions(make, getattr(reference, name)(arms, dim, 3000, **settings), x, rewards)
    assert rewards[np.arange(3000), policy.choose(x)].mean() > rewards.mean() + 0.03


@pytest.mark.parametrize(("arms", "dim"), SHAPES)
def test_smoothbandit_decides_as_the_reference(arms, dim):
    settings = {"smoothness": 2.0, "concentration": 7.0, "bins": 7}
    plain = reference.SmoothBandit(arms, dim, 3000, **settings)
    make = partial(sacb.SmoothBandit.published, arms, dim, 3000, regularity=0, seed=3, **settings)
    assert_same_decisions(make, plain, *wavy_rows(arms, dim, 3000))
    assert plain.epoch >= 3
    assert any(len(active) == 1 for active in plain.active.values())


def test_smoothbandit_gives_up_an_arm_whose_region_is_too_thin():
    # The first epoch, of 1,117 steps, leaves arm 1 only x > 0.97. The second finds the arms tied there.
    x = np.random.default_rng(0).random((8000, 1))
    rewards = np.zeros((8000, 2))
    rewards[:1117, 1] = 5 * (x[:1117, 0] - 0.97) - 0.5
    chances = []
    for regularity in (0.0, 1.0):
        policy = sacb.SmoothBandit.published(
            2, 1, 8000, 2.0, concentration=1.2, regularity=regularity, seed=0
        )
        policy.play(x, rewards)
        chances.append(policy.probabilities([0.99])[1])
    assert chances == [0.5, 0.0]


@pytest.mark.parametrize(("arms", "dim"), SHAPES)
def test_simplified_smoothbandit_decides_as_the_reference(arms, dim):
    make = partial(sacb.SmoothBandit.simple.published, arms, dim, 1000, 2.0, seed=3)
    x, rewards = wavy_rows(arms, dim, 1000)
    policy = assert_same_decisions(make, reference.SimpleSmoothBandit(arms, dim, 2.0), x, rewards)
    assert (policy.probabilities(x).max(axis=1) == 1).mean() > 0.5


@pytest.mark.parametrize(
    ("problem", "tolerance", "figures"),
    [
        ("study-1", 0.03, {0.4: 22_040, 0.9: 16_330, 1.0: 14_580}),
        ("study-2", 0.06, {0.4: 1_680, 0.5: 2_960, 1.0: 8_490}),
    ],
)
def test_abse_matches_the_authors_code(problem, tolerance, figures):
    results = sacb.simulate(problem, [f"abse-published:smoothness={beta}" for beta in figures], runs=4)
    assert results.summary()["regret"].tolist() == pytest.approx(list(figures.values()), rel=tolerance)


def test_sacb_matches_the_authors_study():
    (record,) = sacb.simulate("study-1", ["sacb-published"], runs=20).records()
    assert 17_500 < record["regret"] < 20_500
    assert record["smoothness"] >= 0.85


def test_sacb_says_when_sampling_never_ended():
    results = sacb.simulate("flat", ["sacb-published"], horizon=2000, runs=2)
    assert results.records()[0]["smoothness"] is None
    assert "never ended in 2 of 2 runs" in repr(results)
    assert "sampling has not ended" in repr(sacb.SACB.published(2, 1, 2000))


def test_sacb_ends_at_the_last_round_if_the_test_never_fires():
    # T = 3, q = 2: g = 1 and r̄ = ⌈2 + 8 log₂ ln 3⌉ = 4. Rounds 1 to 4 take 30 rewards of 2 arms in 2 cells.
    policy = sacb.SACB.published(2, 1, 3, (0.5, 1.0), q=2, seed=0)
    policy.play(np.tile([[0.2], [0.8]], (100, 1)), np.zeros((200, 2)))
    assert policy.hand_over_step == 120


def test_sacb_hands_over_to_a_family_with_no_samples(tmp_path):
    def family(beta):
        return sacb.UCBogram.published(2, 1, 6000, beta)

    settings = {"smoothness": (0.7, 1.0), "q": 1.3, "undersmoothing": 0.08, "seed": 3}
    policy, default = (sacb.SACB.published(2, 1, 6000, family=one, **settings) for one in (family, None))
    policy.save(tmp_path / "early")
    with pytest.raises(sacb.InputError, match="family="):
        sacb.load(tmp_path / "early")
    x, rewards = wavy_rows(2, 1, 6000)
    default.play(x, rewards)
    policy.play(x[: default.hand_over_step], rewards[: default.hand_over_step])
    assert policy.base.smoothness == policy.estimated_smoothness == default.estimated_smoothness
    assert (policy.base.probabilities(x) == family(0.8).probabilities(x)).all()


def test_covering_windows_find_a_spike_between_the_studys_grid_points():
    # T = 2·10⁶ gives two cells, so the study's points are 0.005 apart, with windows of ±0.0006.
    x = np.random.default_rng(0).random((20_000, 1))
    rewards = np.tile(50.0 * (abs(x - 0.2525) < 0.0006), 2)
    study, cover = (
        sacb.SACB.published(2, 1, 2e6, first_round=70, gamma=1, grid=grid) for grid in (None, "cover")
    )
    for policy in (study, cover):
        policy.play(x, rewards)
    assert (study.phase, cover.phase) == ("sampling", "handed over")


def test_with_the_posters_constants_the_estimate_stays_at_its_lower_clip():
    policy = sacb.SACB.published(2, 1, 200_000, q=2, undersmoothing=1, first_round=1, gamma=0.01, seed=0)
    policy.play(*wavy_rows(2, 1, 200_000))
    assert policy.unclipped_smoothness < 0 and policy.estimated_smoothness == 0.4


def test_a_high_dimension_works_or_is_refused_at_once():
    x, rewards = wavy_rows(2, 30, 3000)
    assert set(sacb.ABSE.published(2, 30, 3000).play(x, rewards)) == {0, 1}
    with pytest.raises(sacb.InputError, match="limit"):
        sacb.SACB.published(2, 30, 3000)


def test_the_plot_calls_a_cell_undecided_while_its_arms_take_turns():
    x = np.random.default_rng(0).random((3001, 1))
    policy = sacb.SACB.published(2, 1, 200_000, gamma=0.01, seed=0)
    for rows in (x[:11], x):
        policy.play(rows, np.hstack([rows, rows]))
        assert [text.get_text() for text in policy.plot().legends[0].get_texts()] == ["undecided"]
    assert policy.phase == "handed over"

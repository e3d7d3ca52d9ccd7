"""Problems that depend on time, and replays in a file's order."""

import json
import math

import numpy as np
import pytest

import sacb
from sacb.experiments.runner import CHUNK
from sacb.experiments.simulation import simulated_environment


def rising(x, t):
    return np.column_stack([np.zeros(len(x)), t])


@pytest.mark.parametrize(
    ("name", "x", "t", "payoffs"),
    [
        ("flip", [0.25, 0.9], 0.49, [0.7, 0.4, 0.4]),
        ("flip", [0.25, 0.9], 0.5, [0.4, 0.4, 0.7]),
        ("seasons", [0.5, 0.9], 0.25, [0.3, 0.6, 0.6]),
        ("tide", [0.25, 0.9], 0.125, [0.9, 0.6, 0.6]),
        ("wearout", [0.8, 0.25], 0.25, [0.4, 0.15, 0.2]),
        ("district", [0.25, 0.8], 0.49, [0.75, 0.25]),
        ("district", [0.25, 0.8], 0.5, [0.25, 0.75]),
        ("district", [0.25, 0.69], 0.5, [0.75, 0.25]),
        ("comeback", [0.5, 1.0], 0.49, [0.5, 0.6, 0.2]),
        ("comeback", [0.5, 1.0], 0.5, [0.5, 0.6, 0.8]),
    ],
)
def test_payoffs(name, x, t, payoffs):
    assert sacb.problem(name).at_time(t).means(np.array([x]))[0] == pytest.approx(payoffs)


def test_uniform_play_has_the_regret_of_the_best_of_three_waves():
    regret = sacb.simulate("seasons", ["uniform"], runs=4).records()[0]["regret"]
    assert regret == pytest.approx(20_000 * 0.2 * 3 * math.sqrt(3) / (2 * math.pi), rel=0.01)


@pytest.mark.parametrize("batch", [1, 7000])
def test_time_runs_on_across_chunks(batch):
    horizon = 2 * CHUNK + 100
    results = sacb.simulate(sacb.Problem(rising, drifting=True), ["fixed:arm=0"], horizon, 1, batch=batch)
    steps = results.checkpoints
    assert results.regret("fixed:arm=0")[0] == pytest.approx(steps * (steps - 1) / 2 / horizon)


def test_contexts_and_noise_get_the_time_and_the_cube_map_spans_the_run():
    problem = sacb.Problem(
        rising, noise=lambda x, t: 1.0 * (t >= 0.5), contexts=lambda generator, n, t: 100 * t, drifting=True
    )
    env = simulated_environment(problem, 2 * CHUNK)
    early, late = env.draw(np.random.SeedSequence(0))
    assert late.contexts[:, 0] == pytest.approx(np.linspace(50, 100, CHUNK, endpoint=False))
    assert np.array_equal(early.rewards, early.means)
    assert (late.rewards - late.means).std() == pytest.approx(1, abs=0.03)
    assert env.to_cube(np.array([[10.0], [90.0]]))[:, 0] == pytest.approx([0.1, 0.9], abs=1e-3)


def test_a_run_may_draw_its_own_drift():
    class RandomChange(sacb.Problem):
        def for_run(self, generator):
            change = generator.random()
            return sacb.Problem(lambda x, t: rising(x, t >= change), drifting=True)

    problem = RandomChange(lambda x: np.hstack([x, x]))
    regrets = sacb.simulate(problem, ["fixed:arm=0"], 1000, 100).regret("fixed:arm=0")[:, -1]
    assert (regrets.mean(), regrets.std()) == pytest.approx((500, 1000 / 12**0.5), rel=0.2)
    with pytest.raises(sacb.InputError, match="drifts, but the paper"):
        sacb.theory.check(problem)


def test_a_subclass_that_knows_nothing_of_time_keeps_its_draws():
    class Doubled(sacb.Problem):
        def draw_contexts(self, generator, n):
            return super().draw_contexts(generator, n) / 2

        def means(self, x):
            return 2 * super().means(x)

    problem = Doubled(lambda x: np.hstack([x, 0.5 - x]))
    # As measured before problems could drift.
    assert sacb.simulate(problem, ["uniform"], 40_000, 1).records()[0]["regret"] == pytest.approx(9973.897)


def test_a_sweep_stretches_the_drift_over_each_horizon(tmp_path):
    problem = sacb.Problem(rising, drifting=True)
    for _ in range(2):
        sacb.sweep(problem, ["fixed:arm=0"], [100, 1000], runs=1, out=tmp_path)
    assert sacb.stored_runs(tmp_path)["regret"].tolist() == pytest.approx([49.5, 499.5])


def test_theory_checks_only_one_moment():
    problem = sacb.Problem(lambda x, t: np.hstack([0 * x, x ** t[:, None]]), drifting=True)
    with pytest.raises(sacb.InputError, match=r"drifts, but the paper.*at_time"):
        sacb.theory.check(problem)
    assert sacb.theory.check(problem.at_time(0.6)).holder.exponent == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sacb.Problem(rising), "set drifting=True"),
        (lambda: sacb.Problem(lambda x: x, 2, drifting=True), r"payoffs must be a function of \(x, t\)"),
        (lambda: sacb.Problem(rising, noise=lambda x: x, drifting=True), r"noise must be .* \(x, t\)"),
        (lambda: sacb.Problem(rising, contexts=lambda g, n: 0, drifting=True), r"\(generator, n, t\)"),
        (lambda: sacb.Problem(rising, drifting="no"), "true or false"),
        (lambda: sacb.problem("flip").means(np.zeros((1, 2))), r"at_time\(t\).means"),
        (lambda: sacb.problem("flip").at_time(10_000), r"must lie in \[0, 1\]"),
        (lambda: sacb.problem("flip").at_time([0, 1]).means(np.zeros((3, 2))), r"shape \(3,\)"),
    ],
)
def test_a_mistake_about_time_is_named(mistake, message):
    with pytest.raises(sacb.InputError, match=message):
        mistake()


@pytest.fixture
def series(tmp_path):
    """The class changes from a to b after the first chunk."""
    path = tmp_path / "series.csv"
    path.write_text("\n".join(["x,y", *(f"{row},{'ab'[row >= CHUNK]}" for row in range(CHUNK + 5000))]))
    return path


def test_replay_keeps_the_order_only_when_asked(series):
    data = sacb.LabelledData(series, "y")
    kept = sacb.replay(data, ["fixed:arm=0"], CHUNK + 2000, 2, keep_order=True)
    assert (kept.regret("fixed:arm=0") == np.maximum(kept.checkpoints - CHUNK, 0)).all()
    assert sacb.replay(data, ["fixed:arm=0"], 1000, 1).records()[0]["regret"] == pytest.approx(234, abs=50)


def test_the_command_keeps_the_order(series, command):
    flags = "--label y --policy fixed:arm=1 --horizon 1000 --keep-order --json"
    assert json.loads(command("replay", str(series), *flags.split()).out)["policies"][0]["regret"] == 1000

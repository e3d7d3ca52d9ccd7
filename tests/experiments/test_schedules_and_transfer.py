import json

import numpy as np
import pytest

import sacb

LINE = sacb.Problem(lambda x: np.hstack([x, 1 - x]), noise=0.0)
LEFT = sacb.Problem(lambda x: np.hstack([x, 1 - x]) + 10, noise=0.0, contexts=lambda g, n: g.random(n) / 4)


def recorder(events):
    """Makes policies that play arm 0, and note each row that they learn with the decisions made by then."""

    class Recorder:
        decisions = 0

        def choose(self, x):
            self.decisions += 1
            return 0

        def learn(self, x, arm, reward):
            events.append((self.decisions, x[0], arm, reward))

    return Recorder


@pytest.mark.parametrize(
    ("batch", "horizon", "ends"),
    [
        ("geometric:3", 1000, [10, 100, 1000]),
        ("geometric:50", 4, [1, 2, 3, 4]),
        ("grid:5,1e2", 300, [5, 100, 300]),
        ([1, 16_384, 16_385, 33_000, 10**6], 33_500, [1, 16_384, 16_385, 33_000, 33_500]),
        (lambda horizon: np.array([horizon // 2]), 10, [5, 10]),
    ],
)
def test_rewards_arrive_at_the_steps_of_a_schedule(batch, horizon, ends):
    events = []
    sacb.simulate(LINE, recorder(events), horizon, 1, batch=batch)
    assert [event[0] for event in events] == np.repeat(ends, np.diff(ends, prepend=0)).tolist()


def test_an_even_grid_is_a_batch_size():
    even, grid = (sacb.simulate("power", "sacb", 3000, 2, batch=b) for b in (70, range(70, 3000, 70)))
    assert (even.regret("sacb") == grid.regret("sacb")).all()


def test_a_source_is_learned_first_and_leaves_the_runs_draws_alone():
    events, plain = [], []
    results = sacb.simulate(LINE, recorder(events), 50, 2, source=LEFT, source_size=400, workers=1)
    without = sacb.simulate(LINE, recorder(plain), 50, 2, workers=1)
    assert (results.regret("Recorder") == without.regret("Recorder")).all()
    assert events[400:450] + events[850:] == plain
    decisions, x, arms, rewards = np.array(events[:400] + events[450:850]).T
    assert not decisions.any() and x.max() < 0.25 and 0.4 < arms.mean() < 0.6
    assert rewards == pytest.approx(10 + np.where(arms == 0, x, 1 - x))
    # Neither the other run nor the target has the same draws.
    assert len({*(4 * x), *(event[1] for event in plain)}) == 900


def test_a_source_has_the_payoffs_that_its_run_drew():
    bumps = "bumps:noise=0.05"
    cold, warm, misled = (
        sacb.simulate(bumps, "abse", 2000, 5, source=source).records()[0]["regret"]
        for source in (None, bumps, f"{bumps},draw=1")
    )
    assert warm < 0.5 * min(cold, misled)


def test_a_policy_may_keep_given_source_data_apart():
    given, kept, events = ([[0.1], [0.9]], [1, 0], [3.0, 4.0]), [], []

    class Transfer(recorder(events)):
        def learn_source(self, *rows):
            kept.extend(part.tolist() for part in rows)

    sacb.simulate(LINE, Transfer, 5, 1, source=given)
    assert (kept, len(events)) == (list(given), 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": [10, 10]}, "rising order"),
        ({"batch": []}, "rising order"),
        ({"batch": [0, 5]}, "each step in batch"),
        ({"batch": "doubling"}, "geometric:M"),
        ({"batch": "geometric:0"}, "M in geometric:M"),
        ({"batch": "geometric:2", "horizon": 10**10}, "smaller batch"),
        ({"source": "flat"}, "must have 2 arms and dim=1"),
        ({"source_size": 5}, "needs a problem"),
        ({"source": "power", "source_size": 0}, "source_size must be"),
        ({"source": "power", "source_size": 10**11}, "fewer rows"),
        ({"source": 7}, r"\(contexts, arms, rewards\)"),
        ({"source": ([[0.5]], [2], [1.0])}, "in source, .*arm"),
        ({"source": ([[0.5]], [0], [np.nan])}, "in source, .*reward"),
        ({"source": ([[7.0]], [0], [1.0])}, "abse cannot learn the source data"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.simulate("power", "abse", **{"horizon": 100, "runs": 1} | options)


def test_the_command_takes_a_schedule_and_a_source(command):
    line = "simulate power --policy abse --horizon 1000 --runs 2 --json --batch geometric:3"
    run = command(*line.split(), "--source", "cusp", "--source-size", "1e3")
    expected = sacb.simulate("power", "abse", 1000, 2, batch=[10, 100], source="cusp", source_size=1000)
    assert json.loads(run.out)["policies"][0]["regret"] == expected.records()[0]["regret"]

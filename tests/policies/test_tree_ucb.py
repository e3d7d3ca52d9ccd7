import numpy as np
import pytest
from helpers import FIXTURES, wavy_rows

import sacb
from sacb.policies.papers.tree_ucb import policy as tree_ucb
from sacb.policies.papers.tree_ucb import posterior
from sacb.reproduction import similarity


def ancestors(nodes, node):
    return {0} | ({node} | ancestors(nodes, nodes["parent"][node]) if node else set())


def test_the_posterior_is_that_of_a_gaussian_process():
    policy = sacb.TreeUCB(2, 2, 700, 0.5, lipschitz=0.7, noise=0.2, seed=0)
    rows = wavy_rows(2, 2, 700)
    # Each reward belongs to the leaf that held it when it came.
    leaves, arms = [], []
    for x, rewards in zip(*rows, strict=True):
        leaves.append(policy._arrays.tree.leaves(x[None])[0])
        arms.append(policy.choose(x))
        policy.learn(x, arms[-1], rewards[arms[-1]])
    state = policy._arrays
    nodes, size, centre = state.tree.nodes, state.tree.size, state.head["centre"][0]
    paths = np.array([[other in ancestors(nodes, node) for other in range(size)] for node in range(size)])
    steps = (0.7 * np.sqrt(0.5 ** (nodes["level"][:size] + 1.0)) / 2) ** 2
    steps[0] = state.posterior.variances[0]
    prior = (paths * steps) @ paths.T
    assert size > 30
    for arm in range(2):
        played = np.array(arms) == arm
        seen, rewards = np.array(leaves)[played], rows[1][played, arm]
        gain = np.linalg.solve(prior[np.ix_(seen, seen)] + 0.2**2 * np.eye(len(seen)), prior[seen]).T
        expected = np.column_stack([centre + gain @ (rewards - centre), np.diag(prior - gain @ prior[seen])])
        found = [posterior.predict(state.posterior, nodes, node, arm, centre)[:2] for node in range(size)]
        assert np.array(found) == pytest.approx(expected)


@pytest.mark.parametrize("file", ["sacb-tree-ucb.sacb", "policies-2/sacb.sacb", "policies-1/sacb.sacb"])
def test_a_saved_sacb_plays_on_with_its_base(file):
    policy = sacb.load(FIXTURES / file)
    base, (x, rewards) = policy.base, wavy_rows(policy.arms, policy.dim, 8000, seed=1)
    best = policy.play(x, rewards) == rewards.argmax(axis=1)
    assert policy.base is base and min(best[:200].mean(), best[-1000:].mean()) > 0.75
    assert f"{policy.estimated_smoothness:.2f}" in policy.plot().axes[0].get_title("left")


def test_uniform_contexts_give_dyadic_cells():
    policy = sacb.TreeUCB(2, 1, 3000, seed=0)
    policy.play(*wavy_rows(2, 1, 3000))
    nodes = policy._arrays.tree.nodes
    assert sorted(nodes["cut"][(nodes["depth"] < 3) & (nodes["lower"] > 0)]) == [k / 8 for k in range(1, 8)]


def test_equal_contexts_are_not_cut_and_a_full_tree_plays_on(monkeypatch):
    monkeypatch.setattr(tree_ucb, "_MAX_TREE_BYTES", 20_000)
    x, rewards = wavy_rows(2, 1, 5000)
    alike, full = (sacb.TreeUCB(2, 1, len(x), seed=0) for _ in range(2))
    alike.play(np.full_like(x, 0.3), rewards)
    best = full.play(x, rewards) == rewards.argmax(axis=1)
    assert (alike._arrays.tree.size, full._arrays.tree.size, best[-1000:].mean() > 0.9) == (1, 63, True)


@pytest.mark.parametrize("turns", [0, 5])
def test_a_curve_in_ten_dimensions_costs_little_more_than_one_dimension(turns):
    generator, regrets = np.random.default_rng(0), np.zeros(2)
    for seed in range(8):
        t = generator.random((50_000, 1))
        means = sacb.problem("cusp").means(t)
        rewards = 1.0 * (generator.random(t.shape) < means)
        curve = 0.5 + 0.5 * np.cos(np.linspace(np.pi, max(np.pi, 2 * np.pi * turns), 10) * t)
        for index, x in enumerate((t, curve)):
            arms = sacb.SACB(2, x.shape[1], len(x), seed=seed).play(x, rewards)
            regrets[index] += (means.max(axis=1) - means[np.arange(len(x)), arms]).sum()
    assert regrets[1] < 2 * regrets[0]


def test_no_run_is_locked_out_of_a_bump():
    beside_a_tie = similarity.BumpsBesideATie(similarity.CASE, 1 / 3, 0.5)
    beside_a_tie.noise = 0.05
    for problem in (beside_a_tie, "bumps:width=0.09,noise=0.01"):
        (found,) = sacb.simulate(problem, "sacb", 30_000, 100, seed=3000).records()
        assert found["worst"] < 4 * found["median"]


def test_forced_exploration_leaves_time_to_earn_among_many_arms():
    payoffs = np.linspace(0, 1, 50)
    problem = sacb.Problem(lambda x: np.tile(payoffs, (len(x), 1)), noise=0.05)
    ours, uniform = sacb.simulate(problem, ["sacb", "uniform"], 10_000, 1).summary()["regret"]
    assert ours < 0.5 * uniform


def test_sacb_keeps_up_with_the_best_ucbogram_on_a_payoff_that_is_rough_everywhere():
    grids = [f"ucbogram:smoothness={beta}" for beta in (0.25, 0.5, 0.75, 1)]
    ours, *fixed = sacb.simulate("takagi", ["sacb", *grids], 100_000, 4).summary()["regret"]
    assert ours < 1.5 * min(fixed)

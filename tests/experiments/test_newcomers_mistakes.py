"""The usual mistakes in a first problem or policy get a message that names the remedy."""

from typing import NamedTuple

import numpy as np
import pytest

import sacb


class Plain:
    def __init__(self, n_arms):
        self.n_arms = n_arms


def weighing(weights):
    class Mine(sacb.Policy):
        _update = _state = _restore = None

        def _weights(self, contexts, eligible):
            return weights

    return Mine(2, 1)


class Counts(NamedTuple):
    pulls: np.ndarray


def no_weight(state, x, eligible, weights):
    weights[:] = 0.0


def allocating(state, x, eligible, weights):
    weights[:] = np.ones(len(weights))


def update(state, x, arm, reward):
    return False


def compiled(weigh):
    class Mine(sacb.CompiledPolicy):
        loops = sacb.Loops(weigh, update)
        _arrays = Counts(np.zeros(2))

    return Mine(2, 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sacb.Problem(lambda x: [x[:, 0], x[:, 0]]), "column for each arm"),
        (lambda: sacb.simulate(np.sin), "wrap payoffs in sacb.Problem"),
        (lambda: sacb.simulate("flat", Plain), "'n_arms'. A policy is given only arguments named arms, dim"),
        (lambda: sacb.simulate("flat", "abse,uniform"), "name each by itself"),
        (lambda: sacb.check_policy(Plain), "only a subclass of sacb.Policy"),
        (lambda: weighing(np.ones(2)).choose([0.5]), r"must return shape \(1, 2\), not \(2,\)"),
        (lambda: weighing(np.zeros((1, 2))).choose([0.5]), "above 0 for at least one"),
        (lambda: weighing(np.array([[1, np.nan]])).choose([0.5]), "must be finite"),
        (lambda: compiled(no_weight).choose([0.5]), "above 0 for at least one"),
        (lambda: compiled(allocating).choose([0.5]), "must not make arrays"),
    ],
)
def test_the_message_names_the_remedy(mistake, message):
    with pytest.raises(sacb.InputError, match=message):
        mistake()


def test_payoffs_that_need_more_features_are_told_of_dim():
    with pytest.raises(IndexError, match="dim=1"):
        sacb.Problem(lambda x: x[:, [0, 1]])

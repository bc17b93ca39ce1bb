import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from volley import InputError, policies
from volley.envs.specs import ArraySpec
from volley.rl.networks.distributions import Categorical, EpsilonGreedy, Gaussian, SquashedGaussian

ROOT = Path(__file__).parents[3]
DRAWS = 20_000


@pytest.fixture(scope="module")
def policy():
    return policies.load(ROOT / "tests/data/policy-format-1")


def repeated(kind, spec, rows, *parameters):
    tensors = [tf.constant([each] * rows, tf.float32) for each in parameters]
    return policies.ActionDistribution(kind(*tensors), spec, is_batch=True)


@pytest.mark.parametrize(
    ("kind", "parameters", "chances"),
    [
        (Categorical, [np.log([0.2, 0.7, 0.1]).tolist()], [0.2, 0.7, 0.1]),
        (EpsilonGreedy, [[1, 5, 2], 0.3], [0.1, 0.8, 0.1]),
    ],
)
def test_a_discrete_distribution_is_over_the_environments_actions(kind, parameters, chances):
    distribution = repeated(kind, ArraySpec((), np.int32, -1, 1), DRAWS, *parameters)
    np.testing.assert_allclose(np.bincount(distribution.sample(3) + 1) / DRAWS, chances, atol=0.01)
    assert (distribution.sample(3) == distribution.sample(3)).all()
    assert (distribution.sample() != distribution.sample()).any()
    assert distribution.mode()[0] == 0
    given = [np.exp(distribution.log_probability(action)[0]) for action in (-1, 0, 1, 2, 0.5)]
    np.testing.assert_allclose(given, [*chances, 0, 0], 1e-5)
    np.testing.assert_allclose(distribution.entropy(), -np.dot(chances, np.log(chances)), 1e-5)


@pytest.mark.parametrize(("kind", "log_deviation"), [(Gaussian, -2.5), (SquashedGaussian, -0.5)])
def test_a_density_is_in_the_units_of_the_box(kind, log_deviation):
    distribution = repeated(kind, ArraySpec((1,), np.float32, 2, 30), DRAWS, [0.4], [log_deviation])
    grid, step = np.linspace(2, 30, DRAWS, retstep=True)
    log_density = distribution.log_probability(grid[:, None])
    mass = np.exp(log_density) * step
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert distribution.entropy()[0] == pytest.approx(-mass @ log_density, abs=1e-3)
    assert distribution.sample(1).mean() == pytest.approx(mass @ grid, abs=0.15)
    assert distribution.mode()[0] == pytest.approx(np.median(distribution.sample(1)), abs=0.2)


def test_one_observation_is_answered_as_in_a_batch(policy):
    observations = np.random.default_rng(0).normal(size=(3, 4))
    batch, one = policy(observations), policy(observations[1].tolist(), reward=1.0)
    assert one.action.shape == () and one.distribution.sample().shape == ()
    assert one.distribution.mode() == one.action == batch.action[1]
    assert one.value == pytest.approx(batch.value[1], abs=1e-5)
    later = policy(observations, batch.state, is_first=[False, True, False])
    assert (abs(later.value - batch.value) < 1e-5).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("arguments", "passed"),
    [
        ({"observation": np.zeros((2, 5))}, "observation: float64[2, 5]"),
        ({"observation": np.zeros((2, 3, 4))}, "observation: float64[2, 3, 4]"),
        ({"observation": {"x": np.zeros(4, int)}}, "observation/x: int64[4]"),
        ({"observation": np.zeros((2, 4)), "is_first": [True]}, "is_first: bool[1]"),
        ({"observation": np.zeros(4), "state": np.zeros(3)}, "state: float64[3]"),
        ({"observations": np.zeros(4)}, "observations: float64[4]"),
        ({"observation": list("left")}, "observation: <U1[4]"),
        ({}, "nothing"),
    ],
)
def test_a_call_that_fits_no_signature_lists_both_sides(policy, arguments, passed):
    with pytest.raises(InputError) as refusal:
        policy(**arguments)
    came, accepted = str(refusal.value).split("Accepted", 1)
    assert passed in came
    assert "observation: float32[N, 4]" in accepted and "state/0: float32[4] (optional)" in accepted


def test_every_public_name_is_listed():
    page = (ROOT / "docs/export.md").read_text()
    assert [name for name in policies.__all__ if not re.search(rf"`{name}[`(]", page)] == []

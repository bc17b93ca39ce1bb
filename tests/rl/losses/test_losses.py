"""Every case of `data/losses.json`, which was computed with rlax 0.1.9 (Apache-2.0)."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from volley.agents.ppo import clipped_surrogate_loss
from volley.envs.step import Step
from volley.rl.core.batch import transitions
from volley.rl.losses import returns, value
from volley.rl.networks.distributions import Categorical

REFERENCE = json.loads((Path(__file__).parents[2] / "data/losses.json").read_text())


def vtrace(clip_rho_threshold, clip_pg_rho_threshold, lambda_, **rows):
    result = returns.vtrace(
        **columns(rows),
        lambda_=lambda_,
        clip_rho=clip_rho_threshold,
        clip_pg_rho=clip_pg_rho_threshold,
    )
    return [output[:, 0] for output in result]


def columns(rows):
    """Gives each sequence a batch axis, as its second."""
    return {name: row[:, None] for name, row in rows.items()}


def one(*examples):
    """Makes a batch of one example."""
    return [each[None] for each in examples]


def categorical(q_atoms_tm1, q_logits_tm1, a_tm1, r_t, discount_t, q_atoms_t, **rest):
    return value.categorical_double_q_loss(
        q_atoms_tm1,
        *one(q_logits_tm1, a_tm1, r_t, discount_t),
        q_atoms_t,
        *one(rest["q_logits_t"], rest["q_t_selector"]),
    )


def quantile(dist_q_tm1, tau_q_tm1, dist_q_t_selector, dist_q_t, huber_param, **step):
    before, selector, after = one(*map(tf.transpose, (dist_q_tm1, dist_q_t_selector, dist_q_t)))
    transition = one(step["a_tm1"], step["r_t"], step["discount_t"])
    return value.quantile_q_loss(before, tau_q_tm1, *transition, selector, after, huber_param)


def transformed(n, tx_pair, **rows):
    pairs = {
        "identity": (tf.identity, tf.identity),
        "signed_hyperbolic": (value.signed_hyperbolic, value.signed_parabolic),
    }
    squash, unsquash = pairs[tx_pair]
    errors = value.transformed_n_step_q_error(
        **columns(rows), n=n, squash=squash, unsquash=unsquash
    )
    return [errors[:, 0]]


OURS = {
    "vtrace_td_error_and_advantage": vtrace,
    "truncated_generalized_advantage_estimation": lambda lambda_, **rows: [
        returns.generalized_advantages(**columns(rows), lambda_=lambda_)[:, 0]
    ],
    "lambda_returns": lambda lambda_, **rows: [
        returns.lambda_returns(**columns(rows), lambda_=lambda_)[:, 0]
    ],
    "n_step_bootstrapped_returns": lambda n, lambda_t, **rows: [
        returns.n_step_returns(**columns(rows), n=n, lambda_=lambda_t)[:, 0]
    ],
    "double_q_learning": lambda **inputs: value.double_q_error(
        **dict(zip(inputs, one(*inputs.values()), strict=True))
    ),
    "categorical_l2_project": lambda z_p, probs, z_q: value.project_onto_atoms(
        *one(z_p, probs), z_q
    ),
    "categorical_double_q_learning": categorical,
    "quantile_q_learning": quantile,
    "signed_hyperbolic": lambda x, eps: [value.signed_hyperbolic(x, eps)],
    "signed_parabolic": lambda x, eps: [value.signed_parabolic(x, eps)],
    "transformed_n_step_q_learning": transformed,
    "clipped_surrogate_pg_loss": lambda prob_ratios_t, adv_t, epsilon: [
        tf.reduce_mean(clipped_surrogate_loss(prob_ratios_t, adv_t, epsilon))
    ],
    "entropy_loss": lambda logits_t, w_t: [-tf.reduce_mean(w_t * Categorical(logits_t).entropy())],
}

CASES = [
    pytest.param(name, case, id=f"{name}-{number}")
    for name, entry in REFERENCE.items()
    if name != "source"
    for number, case in enumerate(entry["cases"])
]


@pytest.mark.parametrize(("float_type", "tolerance"), [(tf.float64, 1e-8), (tf.float32, 2e-5)])
@pytest.mark.parametrize(("name", "case"), CASES)
def test_matches_the_reference(name, case, float_type, tolerance):
    def convert(key, given):
        if key in ("a_tm1", "a_t"):
            return tf.constant(given)
        is_tensor = isinstance(given, list) or key in ("r_t", "discount_t")
        return tf.constant(given, float_type) if is_tensor else given

    outputs = OURS[name](**{key: convert(key, given) for key, given in case["inputs"].items()})
    for actual, expected in zip(outputs, case["outputs"].values(), strict=True):
        assert actual.dtype == float_type and actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_uniform_kl():
    logits = tf.math.log([[0.5, 0.5], [0.9, 0.1]])
    np.testing.assert_allclose(Categorical(logits).uniform_kl(), [0, np.log(0.5 / 0.3)], atol=1e-6)


def test_targets_carry_no_gradient():
    v = tf.ones([4, 2])
    with tf.GradientTape() as tape:
        tape.watch(v)
        targets = [
            *returns.vtrace(v, v, v, v, v, 0.9),
            returns.generalized_advantages(v[1:], v[1:], v, 0.9),
            returns.lambda_returns(v, v, v, 0.9),
            returns.n_step_returns(v, v, v, 2),
        ]
    assert tape.gradient(targets, v) is None


@pytest.mark.parametrize(
    ("ending", "bootstrap"), [("truncated", 0.5 * 20), ("is_terminal", 0), ("life_lost", 0)]
)
def test_no_return_crosses_an_ending(ending, bootstrap):
    never, second = tf.constant([[False]] * 4), tf.constant([[False], [True], [False], [False]])
    steps = Step(
        observation=(),
        action=(),
        reward=tf.constant([[0.0], [1.0], [0.0], [1000.0]]),
        is_first=(),
        is_last=never if ending == "life_lost" else second,
        is_terminal=second if ending == "is_terminal" else never,
        life_lost=second if ending == "life_lost" else never,
        extras=(),
    )
    values = tf.constant([[10.0], [20.0], [300.0], [400.0]])
    r_t, discount_t, is_real = transitions(steps, values, gamma=0.5)
    advantages = returns.generalized_advantages(r_t, discount_t, values, 1.0)
    traced = returns.vtrace(values[:-1], values[1:], r_t, discount_t, tf.ones([3, 1]), 1.0)
    assert advantages[0, 0] == traced.pg_advantage[0, 0] == 1 + bootstrap - 10
    assert is_real.numpy()[:, 0].tolist() == [1, ending == "life_lost", 1]

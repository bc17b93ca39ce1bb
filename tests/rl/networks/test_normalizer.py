import numpy as np
import pytest
import tensorflow as tf

from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec
from volley.rl.core.agent import DEFAULT_COMPUTE
from volley.rl.networks.encoder import Encoder, EncoderConfig
from volley.rl.networks.layers import seeded
from volley.rl.networks.normalizer import Normalizer

NOISE = np.random.default_rng(0).normal(size=(600, 1))


def fitted(values, low=-np.inf, high=np.inf, bound_deviations=10):
    normalizer = Normalizer(ArraySpec(values.shape[1:], np.float32, low, high), bound_deviations)
    for batch in np.split(np.float32(values), [100, 110, 400]):
        normalizer.update(tf.constant(batch[None]))
    return normalizer


def test_unbounded_numbers_are_standardised_over_all_batches():
    values = np.float32(np.sort(NOISE, 0) * [1, 1e-7, 1e9, 30] + [100, 0, 1e12, -1e4])
    exact = np.float64(values)
    expected = (exact - exact.mean(0)) / exact.std(0)
    np.testing.assert_allclose(fitted(values)(values), expected, atol=1e-3)


def test_a_constant_is_zero_and_its_first_change_is_clipped():
    normalizer = fitted(np.tile([0.1, 12_345.678], (600, 1)))
    assert normalizer(np.float32([[0.1, 12_345.678], [1e5, 0]])).numpy().tolist() == [
        [0, 0],
        [10, -10],
    ]


def test_bounds_that_the_data_fills_give_the_scale():
    values = np.float32(np.clip(NOISE, -2, 2) + 5)
    np.testing.assert_allclose(fitted(values, 2, 10)(values), (values - 6) / 4, atol=1e-5)


@pytest.mark.parametrize(("high", "deviations"), [(1e5, 10), (1e10, 10), (1e5, 2)])
def test_loose_bounds_are_drawn_in_to_the_data(high, deviations):
    values = np.float32(NOISE + 100)
    scaled = fitted(values, 0, high, deviations)(values).numpy()
    assert scaled.std() == pytest.approx(1 / deviations, rel=1e-3) and abs(scaled.mean()) <= 1.001


def test_nothing_is_clipped_before_the_first_update():
    normalizer = Normalizer(ArraySpec((2,), np.float32, [0, -np.inf], [4, np.inf]), 10)
    assert normalizer(np.float32([[3, 500]])).numpy().tolist() == [[0.5, 500]]


def test_another_environments_statistics_stay_for_the_numbers_that_fit_them():
    normalizer = fitted(np.tile(NOISE, 2))
    normalizer.count.assign(-1e6)
    for offset in (100, 0):  # only the first batch is a test
        normalizer.update(tf.constant(np.float32(NOISE / 5 + [1, offset])))
    np.testing.assert_allclose(normalizer.mean, [0, 100], atol=0.1)
    assert normalizer.variance[0].numpy() == pytest.approx(NOISE.var(), rel=0.01)


def test_an_encoder_gives_the_same_features_in_any_units():
    features = []
    for values in (np.float32(NOISE), np.float32(NOISE * 1e3 + 5e4)):
        spec = {"x": ArraySpec((1,), np.float32), "kind": ArraySpec((), np.int32, 0, 2)}
        observation = {"x": tf.constant(values[None]), "kind": tf.ones([1, 600], tf.int32)}
        with seeded(1):
            encoder = Encoder(EncoderConfig(), EnvSpec(spec, ()), DEFAULT_COMPUTE)
        encoder.update_statistics(observation)
        features.append(encoder(observation))
    np.testing.assert_allclose(*features, atol=1e-3)

import numpy as np
import pytest
import scipy.integrate
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent, play_batch
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec
from volley.rl.core.agent import DEFAULT_COMPUTE
from volley.rl.networks.distributions import Gaussian
from volley.rl.networks.encoder import Encoder, EncoderConfig, _as_vector
from volley.rl.networks.images import image_layout
from volley.rl.networks.layers import Dense, seeded


def image_encoder(shape, torso="nature", centres=False, padding="cover"):
    spec = EnvSpec(ArraySpec(shape, np.uint8), (), is_frame_stack=True)
    config = EncoderConfig(network=torso, padding=padding, centre_images=centres, layer_norm=False)
    with seeded(1):
        return Encoder(config, spec, DEFAULT_COMPUTE)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("shape", [(4, 84, 84), (2, 43, 50, 3)])
def test_the_folded_first_layer_is_an_8x8_convolution_of_stride_4(shape, padding):
    (image,) = image_encoder(shape, padding=padding).images.values()
    pixels = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    first = image.torso.convolutions[0]
    folded = first(tf.cast(image._fold(tf.constant(pixels)), tf.float32))

    frames, height, width = shape[:3]
    plain = pixels.reshape(2, frames, height, width, -1).transpose(0, 2, 3, 1, 4)
    kernel = first.kernel.numpy().reshape(2, 2, frames, 4, 4, -1, 32).transpose(0, 3, 1, 4, 2, 5, 6)
    plain = np.float32(plain.reshape(2, height, width, -1))
    expected = tf.nn.conv2d(plain, kernel.reshape(8, 8, -1, 32), 4, padding.upper())
    np.testing.assert_allclose(folded, expected / 255, atol=1e-4)


# Between them, the sides leave every remainder of the strides' product, 8.
@pytest.mark.parametrize("size", [(84, 84), (40, 41), (42, 43), (45, 46), (47, 36)])
@pytest.mark.parametrize("torso", ["axial", "small", "nature", "resnet"])
def test_every_row_and_column_can_change_the_output(torso, size):
    encoder, (height, width) = image_encoder((1, *size), torso, centres=True), size
    screens = np.zeros((1 + height + width, 1, height, width), np.uint8)
    screens[1 + np.arange(height), 0, np.arange(height), -1] = 255
    screens[1 + height + np.arange(width), 0, -1, np.arange(width)] = 255
    blank, *marked = encoder(tf.constant(screens)).numpy()
    assert [index for index, features in enumerate(marked) if (features == blank).all()] == []


@pytest.mark.parametrize(("padding", "cells"), [("cover", 7), ("valid", 7), ("same", 11)])
def test_the_nature_torsos_last_map_on_atari(padding, cells):
    (image,) = image_encoder((4, 84, 84), padding=padding).images.values()
    assert image(tf.zeros([1, 4, 84, 84], tf.uint8)).shape == (1, cells * cells * 64)


@pytest.mark.parametrize(
    ("torso", "weights"), [("nature", 1_684_128), ("small", 676_144), ("resnet", 1_089_232)]
)
def test_torsos_have_their_published_sizes(torso, weights):
    encoder = image_encoder((4, 84, 84), torso)
    encoder(tf.zeros([1, 4, 84, 84], tf.uint8))
    assert sum(np.prod(v.shape) for v in encoder.trainable_variables) == weights


def test_the_axial_torso_shares_features_along_a_row_and_along_a_column():
    (image,) = image_encoder((1, 84, 84), "axial").images.values()
    pixels = np.zeros((3, 1, 84, 84), np.uint8)
    pixels[0, 0, 24, 24] = pixels[1, 0, 24, 56] = pixels[2, 0, 56, 24] = 255
    columns, rows = np.split(image(tf.constant(pixels)), 2, axis=1)
    np.testing.assert_allclose(rows[1], rows[0], atol=1e-6)
    np.testing.assert_allclose(columns[2], columns[0], atol=1e-6)
    assert not np.allclose(columns[1], columns[0]) and not np.allclose(rows[2], rows[0])


@pytest.mark.parametrize(
    ("spec", "layout"),
    [
        (ArraySpec((84, 80), "uint8"), (1, 84, 80, 1)),
        (ArraySpec((84, 80, 3), "uint8"), (1, 84, 80, 3)),
        (ArraySpec((4, 84, 80), "uint8"), (4, 84, 80, 1)),
        (ArraySpec((4, 84, 80, 3), "float32", 0, 1), (4, 84, 80, 3)),
        (ArraySpec((84, 80), "float32", -1, 1), None),
        (ArraySpec((10, 10, 4), "uint8"), None),
        (ArraySpec((128,), "uint8"), None),
    ],
)
def test_what_counts_as_an_image(spec, layout):
    assert image_layout(spec, is_frame_stack=False) == layout


def test_a_scaled_image_equals_its_bytes():
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 24, 24), dtype=np.uint8)
    features = []
    for image, white in [(pixels, 255), (np.float32(pixels / 255), 1)]:
        spec = EnvSpec(ArraySpec(image.shape[1:], image.dtype, 0, white), ())
        with seeded(1):
            encoder = Encoder(EncoderConfig(network="small"), spec, DEFAULT_COMPUTE)
        encoder.update_statistics(tf.constant(image[None]))
        features.append(encoder(tf.constant(image)))
    np.testing.assert_array_equal(*features)


def test_a_batch_in_pieces_gives_the_same_result():
    config = configure("Spot")
    steps = play_batch(config, make_agent(config)).steps
    whole, cut = (
        make_agent(config, pieces=pieces).network(steps.observation, steps.is_first, ()).value
        for pieces in (1, 5)
    )
    np.testing.assert_allclose(cut, whole, atol=1e-5)


def test_centred_input_is_the_changes_and_the_newest_frame():
    centred, plain = (
        image_encoder((3, 20, 20), "small", centres).images["0"] for centres in (1, 0)
    )
    centred.mean_screen.assign(tf.fill([20, 20, 1], 10.0))
    stack, seen = np.uint8([[30, 33, 40], [33 - 30, 40 - 33, (40 - 10) / 2]])
    features = []
    for image, levels in [(centred, stack), (plain, seen)]:
        features.append(image(tf.constant(np.tile(levels[None, :, None, None], (1, 1, 20, 20)))))
    np.testing.assert_allclose(features[0] * 32, features[1] * 255, atol=1e-3)


def test_the_mean_screen_is_learned_then_frozen():
    encoder = image_encoder((2, 20, 20), "small", centres=True)
    for level, screens in [(10, 2500), (50, 7500), (200, 100)]:
        encoder.update_statistics(tf.fill([screens, 1, 2, 20, 20], np.uint8(level)))
    np.testing.assert_allclose(encoder.images["0"].mean_screen, 40, rtol=1e-5)


def test_an_unroll_repeats_what_the_actor_computed_and_forgets_at_a_reset():
    config = configure("Nested", agent__lstm_units=8)
    agent = make_agent(config)
    steps, state, _ = play_batch(config, agent)
    value = agent.network(steps.observation, steps.is_first, state).value
    np.testing.assert_allclose(value, steps.extras["value"], atol=1e-5)

    other_past = tuple(part + 1 for part in state)
    differs = agent.network(steps.observation, steps.is_first, other_past).value != value
    has_reset = np.cumsum(steps.is_first, axis=0) > 0
    assert differs.numpy()[0, ~has_reset[0]].all() and not differs.numpy()[has_reset].any()


@pytest.mark.parametrize(
    ("spec", "value", "expected"),
    [
        (ArraySpec((), "int32", 5, 7), 6, [0, 1, 0]),
        (ArraySpec((2,), "int32", 0, [1, 2]), [1, 0], [0, 1, 0, 1, 0, 0]),
        (ArraySpec((2,), "int8", 0, 1), [1, 0], [1, -1]),
        (ArraySpec((), "int32", 0, 10_000), 7500, [0.5]),
        (ArraySpec((3,), "float64", [2, 0, 4], [6, np.inf, 4]), [3, 9, 4], [-0.5, 9, 0]),
        (ArraySpec((1,), "float32", -3e38, 3e38), [2], [2]),
    ],
)
def test_how_a_leaf_becomes_a_vector(spec, value, expected):
    np.testing.assert_allclose(_as_vector(spec, tf.constant([value], spec.dtype))[0], expected)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_network_takes_rows_with_or_without_time(agent):
    config = configure("Nested", agent=agent)
    network = (made := make_agent(config)).network
    steps = play_batch(config, made).steps
    row = tree.map_structure(lambda rows: rows[2], steps)
    all_rows, one_row = (network(x.observation, x.is_first, ()) for x in (steps, row))
    for timed, untimed in zip(tree.flatten(all_rows), tree.flatten(one_row), strict=True):
        np.testing.assert_allclose(timed[2], untimed, atol=1e-5)


def test_a_noisy_layers_noise_has_its_scale_and_needs_a_seed():
    layer, inputs = Dense(5000, noise_scale=0.5), tf.ones([1, 4])
    noise = [layer(inputs, tf.constant([1, seed])) - layer(inputs) for seed in range(500)]
    np.testing.assert_allclose(layer(inputs), inputs @ layer.kernel, atol=1e-6)
    # Each factor has the mean square of a normal number's root, which is sqrt(2 / pi).
    square = np.sqrt(2 / np.pi)
    expected = 0.5 / np.sqrt(4) * np.sqrt((4 * square + 1) * square)
    np.testing.assert_allclose(np.std(noise), expected, rtol=0.08)


def test_gaussian_densities_integrate_to_one():
    x = tf.linspace(-8.0, 8.0, 4001)[:, None]
    gaussian = Gaussian(tf.fill(x.shape, 0.5), tf.fill(x.shape, -0.3))
    log_density = gaussian.log_probability(x).numpy()
    assert np.exp(log_density).sum() * 0.004 == pytest.approx(1, abs=1e-4)
    entropy = -(np.exp(log_density) * log_density).sum() * 0.004
    assert gaussian.entropy()[0].numpy() == pytest.approx(entropy, abs=1e-4)
    unit, log_density = gaussian.squashed_sample(tf.constant([1, 2]))
    order = np.argsort(unit[:, 0])
    area = scipy.integrate.trapezoid(np.exp(log_density.numpy()[order]), unit.numpy()[order, 0])
    assert area == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("torso", ["axial", "resnet"])
def test_an_encoder_needs_no_static_batch_size(torso):
    encoder = image_encoder((2, 24, 24), torso, centres=True)
    pixels = tf.constant(np.random.default_rng(0).integers(256, size=(3, 2, 24, 24)), tf.uint8)
    expected = encoder(pixels)
    any_batch = [tf.TensorSpec([None, 2, 24, 24], tf.uint8)]
    traced = tf.function(encoder, input_signature=any_batch, autograph=False)
    np.testing.assert_allclose(traced(pixels), expected, atol=1e-5)


def test_no_other_layer_changes_the_order_in_which_a_layers_pieces_are_summed():
    """TensorFlow sorts a sum's terms by name, and `MatMul_10` comes before `MatMul_2`."""
    stack = [Dense(2) for _ in range(5)]

    def pieces(x):
        return [layer(x) for _piece in range(4) for layer in stack]

    graph = tf.function(pieces, autograph=False).get_concrete_function(tf.ones([1, 2])).graph
    names = [op.name for op in graph.get_operations() if op.type == "BiasAdd"]
    assert len(names) == 20 and sorted(names) == [n for i in range(5) for n in names[i::5]]


def test_a_lone_image_reaches_the_torso_as_a_pair_and_gets_its_own_features():
    encoder = image_encoder((4, 84, 84))
    pixels = tf.constant(
        np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    )
    expected, rows = encoder(pixels), []
    (image,) = encoder.images.values()
    torso = image.torso

    def counting(x):
        tf.numpy_function(lambda x: rows.append(len(x)), [x], [])
        return torso(x)

    image.torso = counting
    for size, count in [(1, 1), (None, 1), (None, 3)]:
        signature = [tf.TensorSpec((size, 4, 84, 84), tf.uint8)]
        function = tf.function(encoder.__call__, signature, autograph=False)
        np.testing.assert_allclose(function(pixels[:count]), expected[:count], atol=1e-4)
    assert min(rows) == 2

"""BBF's parts against their formulas, also where another agent switches them on."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import assert_same, configure, make_agent, play_batch, update_context
from volley import extend as vx
from volley.common.errors import InputError
from volley.envs.factory import probe_spec
from volley.launch.roles.job import build_agent
from volley.rl.core import variables

SEED = tf.constant([3, 4], tf.int64)
SMALL = {"agent__envs": 8, "agent__hidden_units": 16, "agent__optimizer": "adam"}


def small(env, agent="bbf", **settings):
    config = configure(env, agent=agent, **SMALL | settings)
    agent = make_agent(config)
    return agent, play_batch(config, agent)


def everything(agent):
    return variables.read(agent.policy | agent.state)


@pytest.mark.slow
def test_published_has_the_papers_network():
    config = configure("pong", agent="bbf", preset="published")
    agent = build_agent(config, probe_spec(config.env), is_blank=True)
    shapes = {name: tuple(each.shape) for name, each in (agent.policy | agent.state).items()}
    stages = [shapes[f"encoder/images/0/torso/stages/{stage}/entry/kernel"] for stage in range(3)]
    assert stages == [(3, 3, 4, 64), (3, 3, 64, 128), (3, 3, 128, 128)]
    assert shapes["encoder/hidden/kernel"] == (11 * 11 * 128, 2048)
    assert shapes["action_head/kernel"] == (2048, 6 * 51)
    assert shapes["extensions/transition/layers/0/kernel"] == (3, 3, 128 + 6, 128)
    assert shapes["extensions/predictor/kernel"] == (2048, 2048)
    experience = config.agent.experience
    assert (experience.samples_per_insert / experience.minibatch_windows, experience.rows) == (
        2,
        11,
    )


def test_the_self_prediction_loss_is_the_papers():
    settings = {"agent__network": "small", "agent__shift_pixels": 0, "agent__intensity_noise": 0}
    agent, batch = small("Spot", preset="published", **settings)
    steps, generator = batch.steps, np.random.default_rng(0)
    is_last, life_lost = np.zeros((2, 11, 8), bool)
    is_last[2, 0] = life_lost[4, 1] = True
    steps = steps._replace(is_last=tf.constant(is_last), life_lost=tf.constant(life_lost))
    batch = batch._replace(steps=steps, importance=tf.linspace(0.3, 1.0, 8))
    for variable in agent.target.variables.values():
        variable.assign(generator.normal(0, 0.1, variable.shape))
    weights = everything(agent)

    def rescaled(x):
        low, high = (how(x, (1, 2, 3), keepdims=True) for how in (np.min, np.max))
        return (x - low) / (high - low + 1e-5)

    def latent(network, row):
        flat = network.encoder.images["0"](steps.observation[row]).numpy()
        return rescaled(flat.reshape(8, 4, 4, 32))

    def dense(x, name):
        return x.reshape(8, -1) @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    x, distances = latent(agent.network, 0), np.zeros((5, 8))
    for k in range(5):
        planes = np.broadcast_to(np.eye(3)[steps.action[k]][:, None, None], (8, 4, 4, 3))
        x = np.concatenate([x, planes], -1, dtype=np.float32)
        for layer in ("extensions/transition/layers/0", "extensions/transition/layers/1"):
            x = tf.nn.conv2d(x, weights[f"{layer}/kernel"], 1, "SAME") + weights[f"{layer}/bias"]
            x = np.maximum(x, 0)
        x = rescaled(x)
        prediction = dense(dense(x, "encoder/hidden"), "extensions/predictor")
        target = dense(latent(agent.target.network, k + 1), "target/encoder/hidden")
        distances[k] = np.square(unit(prediction) - unit(target)).sum(1)
    distances[2:, 0] = distances[4:, 1] = 0
    expected = np.mean(batch.importance * distances.mean(0))

    loss = agent.loss(batch, update_context())
    assert loss.terms["spr_loss"].numpy() == pytest.approx(expected, rel=1e-4)
    q_loss = vx.Dqn.loss(agent, batch, update_context()).total.numpy()
    assert loss.total.numpy() == pytest.approx(q_loss + 5 * expected, rel=1e-4)


def test_each_stack_is_a_crop_of_its_padded_self():
    spec = probe_spec(configure("pong", env__screen_size=12).env)
    stack = np.random.default_rng(0).integers(256, size=(4, 12, 12), dtype=np.uint8)
    padded = np.pad(stack, [(0, 0), (4, 4), (4, 4)], "edge")
    crops = [padded[:, y : y + 12, x : x + 12].tobytes() for y in range(9) for x in range(9)]
    shifted = vx.augment(np.tile(stack, (2, 4050, 1, 1, 1)), spec, SEED, 4, 0.0).numpy()
    drawn = np.array([[crops.index(each.tobytes()) for each in row] for row in shifted])
    assert np.bincount(drawn.ravel(), minlength=81) == pytest.approx(100, abs=40)
    assert np.mean(drawn[0] == drawn[1]) < 0.03


def test_the_gain_is_clipped_normal_noise_and_only_images_change():
    spec = probe_spec(configure("Nested").env)
    observation = {
        "a/b": np.ones((4000, 2)),
        "parts": (np.ones(4000), np.ones((4000, 3))),
        "view": np.full((4000, 20, 22), 200, np.uint8),
    }
    changed = vx.augment(observation, spec, SEED, 0, 0.05)
    assert_same(changed | {"view": ()}, observation | {"view": ()})
    assert not np.ptp(changed["view"], (1, 2)).any()
    z = (changed["view"].numpy()[:, 0, 0] / 200 - 1) / 0.05
    # A standard normal number that is clipped to +-2 has a deviation of 0.96.
    assert [z.min(), z.mean(), z.std(), z.max()] == pytest.approx([-2, 0, 0.96, 2], abs=0.04)


def test_a_centred_network_sees_objects_move_and_the_background_stay():
    agent, batch = small("Spot", "rainbow", agent__shift_pixels=4)
    background = np.random.default_rng(0).integers(100, size=(38, 38, 3), dtype=np.uint8)
    agent.network.encoder.images["0"].mean_screen.assign(background)
    pictures = np.tile(background, (8, 1, 1, 1))
    pictures[:, 20, 20] += 100
    objects = agent.augmented(pictures, SEED).numpy() - background
    places = np.argwhere(objects[..., 0])
    assert set(objects.ravel()) == {0, 100} and len(places) == 8 and np.ptp(places[:, 1:]) > 3

    seen = []
    agent.augmented = lambda observation, seed: seen.append(tuple(seed.numpy())) or observation
    agent.loss(batch, update_context())
    assert len(set(seen)) == 2  # the first row and the one to bootstrap from


@pytest.mark.parametrize(
    ("updates", "return_steps", "discount"),
    [(0, 10, 0.97), (2500, 7, 0.98313), (5000, 5, 0.99051), (10_000, 3, 0.997), (39_999, 3, 0.997)],
)
def test_n_and_the_discount_are_annealed_geometrically(updates, return_steps, discount):
    horizon = configure("pong", agent="bbf", preset="published").agent.horizon(updates)
    assert [each.numpy() for each in horizon] == pytest.approx([discount, return_steps], abs=1e-5)


def test_annealing_ends_by_the_next_reset():
    config = configure("pong", agent="bbf", preset="published", agent__reset_updates=1000).agent
    assert [each.numpy() for each in config.horizon(1000)] == pytest.approx([0.997, 3])
    assert [each.numpy() for each in config.horizon(500)] == pytest.approx([0.99051, 5], abs=1e-5)


def test_the_loss_has_the_n_and_the_discount_of_its_update():
    same = {"agent__head": "scalar", "agent__reset_updates": 0}
    agent, batch = small("CartPole-v1", agent__annealing_updates=100, **same)
    fixed = {"agent__return_steps": 5, "agent__discount": 1 - (0.03 * 0.003) ** 0.5}
    other, _ = small("CartPole-v1", agent__annealing_updates=0, **same, **fixed)
    shorter = batch._replace(steps=tf.nest.map_structure(lambda rows: rows[:6], batch.steps))
    expected = other.loss(shorter, update_context()).priorities
    assert not np.allclose(agent.loss(batch, update_context()).priorities, expected, rtol=1e-4)
    agent.optimizer.steps.assign(50)
    np.testing.assert_allclose(agent.loss(batch, update_context()).priorities, expected, rtol=1e-4)


def test_annealing_needs_something_to_anneal():
    with pytest.raises(InputError, match="first_return_steps or"):
        configure("pong", agent="rainbow", agent__annealing_updates=100)


@pytest.mark.parametrize("name", ["bbf", "rainbow"])
def test_a_reset_halves_the_torso_and_draws_the_rest_anew(name):
    settings = {"agent__reset_updates": 7, "agent__learning_rate": 0, "agent__average_updates": 5}
    settings |= {"agent__spr_weight": 5, "agent__rescale_latent": True} if name == "bbf" else {}
    agent, batch = small("Spot", name, **settings)
    trained = {path: (agent.policy | agent.state)[path] for path in agent.optimizer.moments}
    first = variables.read(trained)
    for path, variable in trained.items():  # the trained weights are then 10
        lead = agent.state.get(f"average/leads/{path}")
        variable.assign(tf.fill(variable.shape, 10.0 if lead is None else 6.0))
        if lead is not None:
            lead.assign(tf.fill(variable.shape, 4.0))
        agent.optimizer.moments[path].square.assign(tf.fill(variable.shape, 1e9))
    agent.optimizer.steps.assign(7)
    agent.update(batch, update_context())

    after = everything(agent)
    for path, initial in first.items():
        is_shrunk = path.startswith(("encoder/images/", "extensions/transition/"))
        fresh = 2 * (after[path] - 5) if is_shrunk else after[path]
        if initial.ndim == 1 or "_noise" in path:
            np.testing.assert_allclose(fresh, initial, atol=1e-5, err_msg=path)
        else:
            assert fresh.std() == pytest.approx(initial.std(), rel=0.15), path
            assert abs(fresh.mean()) < 0.3 * initial.std(), path
            assert abs(np.corrcoef(fresh.ravel(), initial.ravel())[0, 1]) < 0.3, path
        np.testing.assert_allclose(after.get(f"target/{path}", after[path]), after[path], atol=1e-6)
        assert after[f"optimizer/moments/{path}/square"].max() < 1e6
    assert after["optimizer/steps"] == 1


def test_a_reset_halves_the_torsos_of_sacs_critics_too():
    agent = make_agent(configure("Pendulum-v1", agent="sac", agent__reset_updates=7))
    shrunk = {path for path in agent.optimizer.moments if agent.kept_share(path) == 0.5}
    encoders = "encoder", "extensions/critics/encoders/0", "extensions/critics/encoders/1"
    assert shrunk == {f"{each}/vectors/{kind}" for each in encoders for kind in ("kernel", "bias")}


def test_soap_forgets_the_gradients_from_before_a_reset():
    agent, batch = small("CartPole-v1", agent__optimizer="soap", agent__reset_updates=7)
    for covariance in agent.optimizer.covariances:
        covariance.assign(tf.fill(covariance.shape, 1e9))
    agent.optimizer.steps.assign(7)
    agent.update(batch, update_context())
    assert 0 < max(np.abs(each).max() for each in agent.optimizer.covariances) < 1e6


def test_resets_keep_their_interval_through_a_resume_and_spare_the_end():
    settings = {"agent__reset_updates": 3, "agent__annealing_updates": 2}
    agent, batch = small("CartPole-v1", **settings)
    resumed, _ = small("CartPole-v1", seed=2, **settings)
    update, update_resumed = (tf.function(a.update, autograph=False) for a in (agent, resumed))
    counts = []
    for number, progress in enumerate([0.1] * 8 + [0.9] * 3):
        if number == 5:
            variables.write(resumed.policy | resumed.state, everything(agent))
        metrics = update(batch, update_context(progress))
        update_resumed(batch, update_context(progress))
        counts.append(agent.optimizer.steps.numpy())
        assert metrics["updates_since_reset"] == counts[-1]
    assert counts == [1, 2, 3, 1, 2, 3, 1, 2, 3, 4, 5]
    assert_same(everything(resumed), everything(agent))


class Td(vx.NetworkAgent):
    """A user's agent, with the lines that the manual gives for each part."""

    Config = vx.AnnealingConfig

    class ValueNetwork(vx.Network):
        def __init__(self, config, spec, compute):
            super().__init__(config, spec, compute)
            self.head = vx.Dense(1)

        def __call__(self, observation, is_first=(), state=()):
            return self.head(self.features(observation, is_first, state)[0])[..., 0]

    def make_network(self):
        return self.ValueNetwork(self.config, self.spec, self.compute)

    def act(self, step, state, context):
        return tf.zeros_like(step.is_first, tf.int32), (), state

    def loss(self, minibatch, context):
        steps, encoder = minibatch.steps, self.network.encoder
        observation = vx.augment(steps.observation, self.spec, context.seed, 4, 0.05, encoder)
        n_step = vx.leap(steps, *self.config.horizon(self.optimizer.steps))
        target = n_step.r_t + n_step.discount_t * self.network(n_step.landing(observation))
        error = tf.stop_gradient(target) - self.network(observation[0])
        light = tf.reduce_mean(tf.cast(observation, tf.float32))
        terms = {"discount": tf.reduce_max(n_step.discount_t), "light": light}
        return vx.Loss(vx.mean_share(tf.square(error)), terms)


def test_a_users_agent_switches_on_all_three_parts():
    settings = {"agent__first_return_steps": 4, "agent__return_steps": 1, "agent__discount": 0.5}
    settings |= {"agent__annealing_updates": 2, "agent__reset_updates": 3}
    agent, batch = small("pong", f"{__name__}:Td", **settings)
    update = tf.function(agent.update, autograph=False)
    metrics = [update(batch, update_context()._replace(seed=SEED + i)) for i in range(4)]
    assert [float(each["discount"]) for each in metrics] == [0.5**n for n in (4, 2, 1, 4)]
    assert len({float(each["light"]) for each in metrics}) == 4


def test_what_acts_is_the_target_network():
    agent, batch = small("CartPole-v1", agent__warmup_updates=0)
    for _ in range(3):
        acting = variables.read(agent.policy)
        agent.update(batch, update_context())
    name = "encoder/hidden/kernel"
    np.testing.assert_allclose(agent.state[f"target/{name}"], acting[name], atol=1e-6)
    assert np.abs(agent.state[f"average/leads/{name}"]).max() > 1e-4


def test_weight_decay_is_adamws_and_spares_vectors():
    settings = {"agent__warmup_updates": 0, "agent__learning_rate": 0.01}
    plain, batch = small("CartPole-v1", "dqn", **settings)
    decayed, _ = small("CartPole-v1", "dqn", agent__adam_weight_decay=0.1, **settings)
    before = variables.read(plain.policy)
    for agent in (plain, decayed):
        agent.update(batch, update_context())
    for name, first in before.items():
        loss = 0.01 * 0.1 * first if name.endswith("kernel") else 0
        np.testing.assert_allclose(decayed.policy[name], plain.policy[name] - loss, atol=1e-6)

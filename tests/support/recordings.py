"""Records games inside the test's own process."""

from tests.support.agents import configure
from volley.launch.policy.record import record
from volley.rl.data.outputs import Output


def record_random(path, env="Nested", episodes=6, seed=1, **settings):
    layer = {"env": configure(env).env.name} | {f"env.{k}": v for k, v in settings.items()}
    record("random", [layer], Output(path), episodes=episodes, seed=seed)
    return path

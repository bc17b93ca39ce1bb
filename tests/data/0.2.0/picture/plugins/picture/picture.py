import gymnasium
import numpy as np


class Picture(gymnasium.Env):
    """Pays the action itself, so that a score shows what the network makes of a picture."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    observation_space = gymnasium.spaces.Dict(
        picture=gymnasium.spaces.Box(0, 255, (43, 45, 3), np.uint8),
        price=gymnasium.spaces.Box(0, 2e6, (1,), np.float32),
    )

    def show(self):
        picture = self.np_random.integers(256, size=(43, 45, 3), dtype=np.uint8)
        return {"picture": picture, "price": self.np_random.random(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        return self.show(), float(action[0]), True, False, {}

# PPO on CartPole from a learning rate that is far too low. It takes a few minutes.
envs: [CartPole-v1]
seeds: 2
settings:
  agent: ppo
  frames: 20k
  agent.learning_rate: 1e-5
search:
  trials: 10
  confirmation_seeds: 3
  ranges:
    agent.learning_rate: {low: 1e-6, high: 1e-1, log: true}
    agent.epochs: {low: 1, high: 8}

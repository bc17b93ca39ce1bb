envs: [CartPole-v1]
seeds: [1]
settings: {frames: 600, agent.vector_units: 8, agent.envs: 2, launcher: inline}
variants:
  ppo: {agent.minibatch_size: 64}
  dqn: {agent: dqn, agent.warmup_steps: 300, agent.samples_per_insert: 8}

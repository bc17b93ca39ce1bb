# PPO with no auxiliary loss and no averaging against PQN.
# Try it with --dry_run first: it estimates the hours.
envs: [pong, breakout, boxing]
seeds: [21, 22]
settings:
  frames: 1M
variants:
  ppo:
    agent:
      name: ppo
      motion_forecast_weight: 0
      least_advantage_spread: 0
      average_updates: 1
      discount: 0.99
      learning_rate: 1e-3
      adam_beta2: 0.99
      trace_decay: 0.9
      value_weight: 3
      entropy_weight: 0.005
      uniform_kl_weight: 0.025
  pqn: {agent: pqn}

# PPO against PQN, each with its `fast` preset.
# Try it with --dry_run first: it estimates the hours.
envs: [pong, breakout, boxing]
seeds: [21, 22]
settings:
  frames: 1M
variants:
  ppo: {agent: ppo}
  pqn: {agent: pqn}

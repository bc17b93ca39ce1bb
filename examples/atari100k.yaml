# The Atari 100k benchmark: 100k steps without sticky actions, then 100 whole games.
# Report it with --scores=evaluation. Try --dry_run first: it estimates the hours.
envs: [atari100k]
seeds: [1, 2, 3]
drop_replay: true
settings:
  protocol: classic
  frames: 400k
  evaluator.every_frames: 400k
  evaluator.episodes: 100
variants:
  bbf: {agent: bbf}

# Ten games of Atari 100k, drawn at random. BBF was tuned on none of them.
envs: [hero, jamesbond, amidar, demon_attack, kung_fu_master, krull, freeway, up_n_down, crazy_climber, battle_zone]
seeds: [102]
parallel: 1
drop_replay: true
settings:
  protocol: classic
  frames: 400k
  evaluator.every_frames: 400k
  evaluator.episodes: 100
variants:
  bbf: {agent: bbf}

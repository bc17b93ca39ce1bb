"""Standard sets of Atari games."""

from volley.envs import scores

# Of a regression that predicts the 57-game median: Aitchison, Sweetser and Hutter, arXiv 2210.02019
ATARI5_WEIGHTS = {
    "battle_zone": 0.3820,
    "double_dunk": 0.0679,
    "name_this_game": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}

SUITES = {
    "atari5": list(ATARI5_WEIGHTS),
    # Kaiser et al., as listed in eloialonso/diamond, src/utils.py
    "atari100k": """
        alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command
        crazy_climber demon_attack freeway frostbite gopher hero jamesbond kangaroo krull
        kung_fu_master ms_pacman pong private_eye qbert road_runner seaquest up_n_down
    """.split(),  # noqa: SIM905
    "atari57": list(scores.baselines()),
}

"""The game: rules, scoring, lookup tables, transitions, actions, observations and states."""

from farkle_env.core.actions import ACTION_COUNTS, COMPACT_ACTION_COUNT, FARKLE_ACTION, get_action_count
from farkle_env.core.dice import NO_ROLL, ROLL_MULTIPLICITY, ROLL_SIZE, ROLLS, validate_dice
from farkle_env.core.game import (
    DICE_COUNT,
    FARKLES_FOR_PENALTY,
    GAME_DTYPE,
    MAX_PLAYERS,
    PLAYING,
    POINT_UNIT,
    TRUNCATED,
    Game,
    Games,
    concatenate_games,
    copy_games,
    load_games,
)
from farkle_env.core.observation import (
    BANK_POINTS_INDEX,
    RULES_ATTRIBUTE,
    SCORES_INDEX,
    TURN_POINTS_INDEX,
    create_observation_space,
    get_observation_size,
)
from farkle_env.core.potential import compute_potentials
from farkle_env.core.rules import RulesLike, load_stored_rules
from farkle_env.core.state import decode_move
from farkle_env.core.tables import (
    BANK_BIT,
    BEST_KEEP_COLUMN,
    FINISH_ROUND,
    KEEP_COUNT,
    KEEP_SIZE,
    POINTS_SCALE,
    Tables,
    get_tables,
)
from farkle_env.core.transitions import CERTAIN_LOSS, CERTAIN_WIN

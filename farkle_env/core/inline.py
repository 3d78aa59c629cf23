"""The game's inline functions, for kernels in other packages. Python cannot call them."""

from farkle_env.core.actions import canonicalize_action, decode_action, find_nearest_action, write_action_mask
from farkle_env.core.observation import clip_observation, read_observation, write_observation
from farkle_env.core.rng import sample_decision_uniform
from farkle_env.core.transitions import (
    apply_bank,
    apply_farkle,
    apply_move_and_roll,
    classify_bank_outcome,
    compute_win_share,
    count_dice_left,
    count_remaining_turns,
    get_max_score,
    get_min_bank,
    get_next_seat,
    get_turn_total,
    is_last_round,
    is_move_legal,
    is_opening,
)

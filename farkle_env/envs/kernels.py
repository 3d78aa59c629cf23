"""The environments' kernels: applying actions, computing rewards and writing step outputs."""

from farkle_env._numba import Array, DirectKernel, batch_kernel, direct_kernel, inline, kernel, prefetch
from farkle_env.core import PLAYING, POINTS_SCALE, TRUNCATED, Game, Games, Tables
from farkle_env.core.actions import ILLEGAL_MOVE, decode_action, find_nearest_action, write_action_mask
from farkle_env.core.game import EPISODE_DONE, EPISODE_RESET, EPISODE_RUNNING, EXTERNAL_AGENT, OVER
from farkle_env.core.observation import clip_observation, write_observation
from farkle_env.core.potential import POTENTIAL_SCALE, compute_fixed_point_potential
from farkle_env.core.transitions import apply_farkle, apply_move, compute_win_share
from farkle_env.engine.kernels import GROUP_SIZE, advance_game, advance_group, reset_game

# Status codes. A rejected action leaves the game unchanged; `WAITING` means that the game waits for Python.
ACCEPTED, NEEDS_RESET, OUT_OF_RANGE, NOT_LEGAL, WAITING = range(5)
# The bits of `option_bits`. One integer is cheaper to pass than an argument for each option.
RAISE_ON_ILLEGAL, PLAY_NEAREST, SHAPE_REWARD, CLIP_OBSERVATION = 1, 2, 4, 8
# The rows of a batch's `flags` array.
TERMINATED_ROW, TRUNCATED_ROW, ILLEGAL_ROW = FLAG_ROWS = range(3)

type StepResult = tuple[int, float, bool, bool, bool]
"""The status code, the reward, terminated, truncated, and whether the action was illegal."""
DEFAULT_STEP_RESULT = (ACCEPTED, 0.0, False, False, False)


@inline
def validate_action(tables: Tables, game: Game, action: int, action_count: int, strict: bool) -> int:
    """Return the status code for `action`. With `strict`, an illegal action is rejected."""
    # A game that still waits for an agent was interrupted by that agent's exception.
    if game.episode_status == EPISODE_DONE or game.waiting_for != EXTERNAL_AGENT:
        return NEEDS_RESET
    if not 0 <= action < action_count:
        return OUT_OF_RANGE
    return NOT_LEGAL if strict and decode_action(tables, game, action, action_count) == ILLEGAL_MOVE else ACCEPTED


@inline
def apply_action(tables: Tables, game: Game, action: int, action_count: int, option_bits: int) -> int:
    """Apply the external agent's action, and return the move played, or `ILLEGAL_MOVE` for a forced farkle."""
    move = decode_action(tables, game, action, action_count)
    game.episode_status, game.illegal_action = EPISODE_RUNNING, move == ILLEGAL_MOVE
    if move == ILLEGAL_MOVE and option_bits & PLAY_NEAREST:
        move = decode_action(tables, game, find_nearest_action(tables, game, action, action_count), action_count)
    if game.status == PLAYING:
        if move == ILLEGAL_MOVE:
            apply_farkle(tables, game)
        else:
            apply_move(tables, game, move)
    return move


@inline
def _compute_terminal_reward(tables: Tables, game: Game, seat: int) -> float:
    return float((game.players * compute_win_share(tables, game, seat) - 1) / (game.players - 1))


def convert_return_to_result(mean_return: float, players: int) -> float:
    """Invert the reward function: return the win rate, or in solo play the mean score."""
    return mean_return * POINTS_SCALE if players == 1 else (mean_return * (players - 1) + 1) / players


@inline
def _add_shaping_term(potential: int, seat: int, baselines: Array, rewards: Array) -> None:
    rewards[seat] += (potential - baselines[seat]) / POTENTIAL_SCALE
    baselines[seat] = potential


@inline
def add_seat_rewards(tables: Tables, game: Game, is_shaped: bool, baselines: Array, rewards: Array) -> None:
    """Add every seat's reward to `rewards`, and update its fixed-point potential in `baselines`."""
    if is_shaped and game.status == PLAYING and game.players == 2:  # unrolled, so that the seats share their loads
        first, second = compute_fixed_point_potential(tables, game, 0), compute_fixed_point_potential(tables, game, 1)
        _add_shaping_term(first, 0, baselines, rewards)
        _add_shaping_term(second, 1, baselines, rewards)
        return
    for seat in range(game.players):
        if game.status != PLAYING:
            rewards[seat] += _compute_terminal_reward(tables, game, seat)
        _add_shaping_term(
            compute_fixed_point_potential(tables, game, seat) if is_shaped else 0, seat, baselines, rewards
        )


@inline
def finalize_step(tables: Tables, game: Game, option_bits: int) -> tuple[float, int]:
    """Return the reward since the previous step, and the game status to report. A reset reports 0 and `PLAYING`."""
    if game.episode_status == EPISODE_RESET:
        return 0.0, PLAYING
    reward = 0.0
    if game.players == 1:
        reward = (game.scores[0] - game.reward_baseline) / POINTS_SCALE
        game.reward_baseline = game.scores[0]
    elif option_bits & SHAPE_REWARD:
        potential = compute_fixed_point_potential(tables, game, game.seat)
        reward = (potential - game.reward_baseline) / POTENTIAL_SCALE
        game.reward_baseline = potential
    if game.status != PLAYING:
        game.episode_status = EPISODE_DONE
        reward += _compute_terminal_reward(tables, game, game.seat) if game.players > 1 else 0.0
    return reward, int(game.status)


@inline
def write_step_outputs(
    tables: Tables, game: Game, seat: int, option_bits: int, observation: Array, mask: Array, scores: Array
) -> None:
    """Write the observation of `seat`, the current player's action mask, and the scores."""
    write_observation(tables, game, seat, observation)
    if option_bits & CLIP_OBSERVATION:
        clip_observation(tables, game, observation)
    write_action_mask(tables, game, mask)
    for index in range(game.players):
        scores[index] = game.scores[index]


@inline
def _finalize_single(
    tables: Tables, game: Game, option_bits: int, observation: Array, mask: Array, scores: Array
) -> StepResult:
    write_step_outputs(tables, game, game.seat, option_bits, observation, mask, scores)
    reward, status = finalize_step(tables, game, option_bits)
    return ACCEPTED, reward, status == OVER, status == TRUNCATED, game.illegal_action


@direct_kernel
def finalize_single(
    tables: Array, games: Games, option_bits: int, observation: Array, mask: Array, scores: Array
) -> StepResult:
    """Complete a step or a reset of a single game that waited for Python."""
    return _finalize_single(tables[0], games[0], option_bits, observation, mask, scores)


@direct_kernel
def reset_single(
    tables: Array,
    policies: Array,
    rows: Array,
    games: Games,
    seat: int,
    start_mode: int,
    start_games: Games,
    option_bits: int,
    observation: Array,
    mask: Array,
    scores: Array,
) -> tuple[bool, int]:
    """Reset a single game and write its outputs. Return whether it waits for Python, and the agent's seat."""
    game = games[0]
    reset_game(tables[0], policies, game, seat, start_mode, start_games)
    is_waiting = advance_game(tables[0], policies, rows, game)
    write_step_outputs(tables[0], game, game.seat, option_bits, observation, mask, scores)
    return is_waiting, game.seat


@direct_kernel
def step_single(
    tables: Array,
    policies: Array,
    rows: Array,
    games: Games,
    action: int,
    option_bits: int,
    observation: Array,
    mask: Array,
    scores: Array,
) -> StepResult | None:
    """Step a single game and write its outputs. Return None for `DEFAULT_STEP_RESULT`, which avoids boxing a tuple."""
    game = games[0]
    status_code = validate_action(tables[0], game, action, len(mask), bool(option_bits & RAISE_ON_ILLEGAL))
    if status_code != ACCEPTED:
        return status_code, 0.0, False, False, False
    apply_action(tables[0], game, action, len(mask), option_bits)
    if advance_game(tables[0], policies, rows, game):
        return WAITING, 0.0, False, False, False
    result = _finalize_single(tables[0], game, option_bits, observation, mask, scores)
    return None if result == DEFAULT_STEP_RESULT else result


@inline
def _are_all_in_range(actions: Array, action_count: int) -> bool:
    in_range = True
    for index in range(len(actions)):  # a reduction with no early exit, so that it vectorizes
        in_range &= (actions[index] >= 0) & (actions[index] < action_count)
    return in_range


@kernel
def find_invalid_action(
    tables: Array, games: Games, actions: Array, action_count: int, strict: bool, autoresets: bool, all_ready: bool
) -> tuple[int, int]:
    """Return the index and status code of the first rejected action. With `autoresets`, a done game accepts any.

    `all_ready` asserts that no game needs a reset, which saves a pass over the game records.
    """
    if all_ready and not strict and _are_all_in_range(actions, action_count):
        return 0, ACCEPTED
    for index in range(len(games)):
        if not (autoresets and games[index].episode_status == EPISODE_DONE):
            status_code = validate_action(tables[0], games[index], actions[index], action_count, strict)
            if status_code != ACCEPTED:
                return index, status_code
    return 0, ACCEPTED


@DirectKernel
@batch_kernel
def step_vector(
    tables: Array,
    policies: Array,
    rows: Array,
    games: Games,
    actions: Array,
    seat: int,
    start_mode: int,
    start_games: Games,
    option_bits: int,
    observations: Array,
    masks: Array,
    scores: Array,
    seats: Array,
    rewards: Array,
    flags: Array,
    indices: Array,
) -> tuple[int, int]:
    """Step the games `indices`, or reset those that are done, and write their outputs. Empty `actions` only write.

    Returns the number of games that wait for Python and have no outputs yet, and the number of illegal actions.
    """
    waiting_count = illegal_count = 0
    for start in range(0, len(indices), GROUP_SIZE):
        group = indices[start : start + GROUP_SIZE]
        for index in group if len(actions) else group[:0]:
            # A large batch exceeds the CPU cache, so each pass prefetches the memory of a later one.
            prefetch(observations, index)
            prefetch(masks, index)
            game = games[index]
            if game.episode_status == EPISODE_DONE:
                reset_game(tables[0], policies, game, seat, start_mode, start_games)
            else:
                apply_action(tables[0], game, actions[index], masks.shape[1], option_bits)
                illegal_count += game.illegal_action
        advance_group(tables[0], policies, rows, games, group)
        for index in group:
            prefetch(games, index + GROUP_SIZE)
            game = games[index]
            if advance_game(tables[0], policies, rows, game):
                waiting_count += 1
                continue
            write_step_outputs(
                tables[0], game, game.seat, option_bits, observations[index], masks[index], scores[index]
            )
            rewards[index], status = finalize_step(tables[0], game, option_bits)
            flags[TERMINATED_ROW, index], flags[TRUNCATED_ROW, index] = status == OVER, status == TRUNCATED
            seats[index], flags[ILLEGAL_ROW, index] = game.seat, game.illegal_action
    return waiting_count, illegal_count


@kernel
def move_final_infos(
    indices: Array,
    masks: Array,
    scores: Array,
    seats: Array,
    illegal_flags: Array,
    final_masks: Array,
    final_scores: Array,
    final_seats: Array,
    final_illegal_flags: Array,
) -> None:
    """Copy the rows `indices` of the info arrays to the final ones, and clear their illegal-action flags."""
    for index in indices:
        for action in range(masks.shape[1]):
            final_masks[index, action] = masks[index, action]
        for seat in range(scores.shape[1]):
            final_scores[index, seat] = scores[index, seat]
        final_seats[index], final_illegal_flags[index] = seats[index], illegal_flags[index]
        illegal_flags[index] = False


@batch_kernel
def write_vector_outputs(
    tables: Array,
    games: Games,
    option_bits: int,
    observations: Array,
    masks: Array,
    scores: Array,
    seats: Array,
    indices: Array,
) -> None:
    """Write the outputs of the games `indices`, without changing them."""
    for index in indices:
        seats[index] = seat = games[index].seat
        write_step_outputs(tables[0], games[index], seat, option_bits, observations[index], masks[index], scores[index])

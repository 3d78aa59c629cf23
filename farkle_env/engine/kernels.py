"""The engine's kernels: resetting games, and advancing them until they need input from Python."""

import numpy as np

from farkle_env._numba import Array, DirectKernel, allocate_on_stack, batch_kernel, direct_kernel, inline, kernel
from farkle_env.agents.table_policy import PYTHON_POLICY, select_table_move
from farkle_env.core.actions import ILLEGAL_MOVE, apply_move_or_farkle, decode_action, write_action_mask
from farkle_env.core.dice import NO_ROLL, sample_roll
from farkle_env.core.game import EPISODE_RESET, EXTERNAL_AGENT, EXTERNAL_ROLL, MAX_PLAYERS, PLAYING, Game, Games
from farkle_env.core.observation import write_observation
from farkle_env.core.rng import advance_keys, generate_bits, sample_bounded_integer, sample_uniform
from farkle_env.core.tables import Tables
from farkle_env.core.transitions import apply_move, apply_roll, get_next_seat, start_turn
from farkle_env.engine.start_states import (
    LISTED_START,
    OPENING_START,
    copy_state,
    sample_listed_state,
    sample_random_state,
)

RANDOM_SEAT = -1
SEVERAL_SOURCES = EXTERNAL_ROLL - 1
GROUP_SIZE = 256
"""The maximum number of games in one call of `advance_group`. Their records fit the L1 cache."""
_MIN_PIPELINED_GAMES = 5
# The counters of the policy stream that a reset uses. Decisions use the non-negative ones.
_SEAT_COUNTER, _FIRST_AGENT_COUNTER, _START_STATE_COUNTER = -1, -2, -2 - MAX_PLAYERS


@inline
def _sample_agent_id(policies: Array, game: Game, agent_index: int) -> int:
    uniform = sample_uniform(generate_bits(game.policy_key, _FIRST_AGENT_COUNTER - agent_index))
    for agent_id in range(len(policies)):
        if uniform < policies[agent_id].cumulative_probability[agent_index]:
            return agent_id
    return EXTERNAL_AGENT


@inline
def reset_game(tables: Tables, policies: Array, game: Game, seat: int, start_mode: int, start_games: Games) -> None:
    """Start the next game of this record's random stream, with agent index 0 in `seat`.

    `RANDOM_SEAT` is a uniformly sampled seat in the opening, and the current player of any other start state.
    """
    advance_keys(game)
    for index in range(MAX_PLAYERS):
        game.scores[index] = game.farkles[index] = 0
    game.player = game.round = game.decision_count = game.seat_farkle_count = game.reward_baseline = 0
    game.status, game.episode_status, game.illegal_action = PLAYING, EPISODE_RESET, False
    start_turn(game)
    sampled_seat = sample_bounded_integer(generate_bits(game.policy_key, _SEAT_COUNTER), game.players)
    if start_mode != OPENING_START:
        key, game.player = generate_bits(game.policy_key, _START_STATE_COUNTER), sampled_seat
        if start_mode == LISTED_START:
            sample_listed_state(start_games, game, key)
        else:
            sample_random_state(tables, game, key)
        sampled_seat, game.reward_baseline = game.player, game.scores[0] if game.players == 1 else 0
    game.seat = seat = sampled_seat if seat == RANDOM_SEAT else seat
    for agent_index in range(game.players):
        game.agent_ids[seat] = _sample_agent_id(policies, game, agent_index)
        seat = get_next_seat(game, seat)


@inline
def advance_game(tables: Tables, policies: Array, rows: Array, game: Game) -> bool:
    """Advance to the external agent's move or the end. Return True if the game waits for Python before that."""
    game.waiting_for = EXTERNAL_AGENT
    while game.status == PLAYING:
        if game.roll == NO_ROLL:
            if game.uses_external_rolls:
                game.waiting_for = EXTERNAL_ROLL
                return True
            apply_roll(tables, game, sample_roll(game))
            continue
        agent_id = game.agent_ids[game.player]
        if agent_id == EXTERNAL_AGENT:
            break
        if policies[agent_id].kind == PYTHON_POLICY:
            game.waiting_for = agent_id
            return True
        apply_move(tables, game, select_table_move(tables, policies[agent_id], rows, game))
    return False


@inline
def _enqueue_if(queue: Array, length: int, index: int, condition: bool) -> int:
    """Return the new length. The store is unconditional, which is cheaper than a branch."""
    queue[np.uint64(length)] = index
    return length + condition


@inline
def advance_group(tables: Tables, policies: Array, rows: Array, games: Games, group: Array) -> None:
    """Do most of the work of `advance_game` for up to `GROUP_SIZE` games. `advance_game` must then finish each.

    Within a game, each table lookup depends on the previous one. One loop per stage lets the CPU pipeline them.
    """
    has_python_policy = False
    for agent_id in range(len(policies)):
        has_python_policy |= policies[agent_id].kind == PYTHON_POLICY
    roll_queue, move_queue = allocate_on_stack(GROUP_SIZE), allocate_on_stack(GROUP_SIZE)
    results, roll_count = allocate_on_stack(GROUP_SIZE), 0
    for index in group:
        game = games[np.uint32(index)]
        needs_roll = (game.status == PLAYING) & (game.roll == NO_ROLL) & (not game.uses_external_rolls)
        roll_count = _enqueue_if(roll_queue, roll_count, index, needs_roll)
    while roll_count >= _MIN_PIPELINED_GAMES:
        result_count, roll_count, move_count = roll_count, 0, 0
        for slot in range(result_count):
            results[slot] = sample_roll(games[roll_queue[slot]])
        for slot in range(result_count):
            game = games[roll_queue[slot]]
            apply_roll(tables, game, results[slot])
            if game.roll == NO_ROLL:
                roll_count = _enqueue_if(roll_queue, roll_count, roll_queue[slot], game.status == PLAYING)
            else:
                has_policy = game.agent_ids[game.player] != EXTERNAL_AGENT
                move_count = _enqueue_if(move_queue, move_count, roll_queue[slot], has_policy)
        if has_python_policy:
            candidates, move_count = move_queue[:move_count], 0
            for index in candidates:
                policy = policies[np.uint16(games[index].agent_ids[games[index].player])]
                move_count = _enqueue_if(move_queue, move_count, index, policy.kind != PYTHON_POLICY)
        for slot in range(move_count):
            game = games[move_queue[slot]]
            results[slot] = select_table_move(tables, policies[np.uint16(game.agent_ids[game.player])], rows, game)
        for slot in range(move_count):
            game = games[move_queue[slot]]
            apply_move(tables, game, results[slot])
            roll_count = _enqueue_if(roll_queue, roll_count, move_queue[slot], game.status == PLAYING)


@kernel
def reset_games(
    tables: Array, policies: Array, games: Games, indices: Array, seat: int, start_mode: int, start_games: Games
) -> None:
    """Apply `reset_game` to the games `indices`."""
    for index in indices:
        reset_game(tables[0], policies, games[index], seat, start_mode, start_games)


@kernel
def reset_games_to_states(
    tables: Array, policies: Array, games: Games, indices: Array, seat: int, sources: Games
) -> None:
    """Reset each of the games `indices` to its row of `sources`. `RANDOM_SEAT` is that state's current player."""
    for row, index in enumerate(indices):
        game, source = games[index], sources[row]
        reset_game(tables[0], policies, game, source.player if seat == RANDOM_SEAT else seat, OPENING_START, sources)
        copy_state(source, game)
        game.reward_baseline = game.scores[0] if game.players == 1 else 0


@DirectKernel
@batch_kernel
def advance_queue(tables: Array, policies: Array, rows: Array, games: Games, queue: Array) -> tuple[int, int]:
    """Apply `advance_game` to the games in `queue`, and move those that wait for Python to its start, in order.

    Returns their number, and the source that they wait for, or `SEVERAL_SOURCES`.
    """
    waiting_count, min_source, max_source = 0, len(policies), EXTERNAL_ROLL
    for start in range(0, len(queue), GROUP_SIZE):
        group = queue[start : start + GROUP_SIZE]
        advance_group(tables[0], policies, rows, games, group)
        for index in group:
            is_waiting = advance_game(tables[0], policies, rows, games[np.uint32(index)])
            waiting_count = _enqueue_if(queue, waiting_count, index, is_waiting)
    for index in queue[:waiting_count]:
        source = games[np.uint32(index)].waiting_for
        min_source, max_source = min(min_source, source), max(max_source, source)
    return waiting_count, min_source if min_source == max_source else SEVERAL_SOURCES


@direct_kernel
def copy_without_dice_keys(games: Games, indices: Array, copies: Games) -> None:
    """Copy the games `indices` to `copies`, except for their dice keys."""
    for row in range(len(indices)):
        copies[row] = games[indices[row]]
        copies[row].dice_key = 0


@direct_kernel
def write_policy_inputs(tables: Array, games: Games, indices: Array, observations: Array, masks: Array) -> None:
    """Write the current player's observation and action mask for each of the games `indices`."""
    for row in range(len(indices)):
        game = games[np.uint32(indices[row])]
        write_observation(tables[0], game, game.player, observations[row])
        write_action_mask(tables[0], game, masks[row])


@direct_kernel
def apply_legal_actions(tables: Array, games: Games, indices: Array, actions: Array, action_count: int) -> bool:
    """Decode `actions` in place, and return whether all are legal. If so, apply one to each of the games `indices`."""
    for row in range(len(indices)):
        actions[row] = decode_action(tables[0], games[np.uint32(indices[row])], actions[row], action_count)
        if actions[row] == ILLEGAL_MOVE:
            return False
    for row in range(len(indices)):
        apply_move(tables[0], games[np.uint32(indices[row])], actions[row])
    return True


@kernel
def apply_moves(tables: Array, games: Games, indices: Array, moves: Array) -> None:
    """Apply one legal move, or `FARKLE_ACTION`, to each of the games `indices`."""
    for row, index in enumerate(indices):
        apply_move_or_farkle(tables[0], games[index], moves[row])


@kernel
def sample_rolls(games: Games, indices: Array, rolls: Array) -> None:
    """Write the next roll of each of the games `indices` into `rolls`."""
    for row, index in enumerate(indices):
        rolls[row] = sample_roll(games[index])


@kernel
def apply_rolls(tables: Array, games: Games, indices: Array, rolls: Array) -> None:
    """Apply one roll to each of the games `indices`."""
    for row, index in enumerate(indices):
        apply_roll(tables[0], games[index], rolls[row])


@kernel
def write_agent_ids(games: Games, agent_index: int, agent_ids: Array) -> None:
    """Write the id of each game's agent at `agent_index`, counted from its `seat`."""
    for index in range(len(games)):
        game = games[index]
        seat = game.seat + agent_index
        agent_ids[index] = game.agent_ids[seat - game.players * (seat >= game.players)]


@kernel
def fork_keys(games: Games) -> None:
    """Derive keys that `reset_game` never does, so that a fork with the seed of `reset` cannot predict the rolls."""
    for index in range(len(games)):
        games[index].dice_key = generate_bits(games[index].dice_key, -1)
        advance_keys(games[index])

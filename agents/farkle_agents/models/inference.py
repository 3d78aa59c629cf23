"""The kernels that select a network's actions."""

import math

import numpy as np

from farkle_agents.models.afterstates import list_actions, write_afterstate_rows
from farkle_agents.models.conditions import NO_MISMATCH, find_mismatched_entry
from farkle_agents.models.network import (
    AFTERSTATE_POLICY,
    MAX_ROWS,
    Q_POLICY,
    TILE_ROWS,
    UNMASKED_POLICY,
    Fields,
    clear_row,
    run_forward_pass,
)
from farkle_env._numba import Array, allocate_on_stack, batch_kernel, inline, kernel
from farkle_env.core import ACTION_COUNTS, Game, Games, Tables
from farkle_env.core.inline import (
    apply_move_and_roll,
    canonicalize_action,
    clip_observation,
    decode_action,
    find_nearest_action,
    read_observation,
    sample_decision_uniform,
    write_action_mask,
    write_observation,
)

INVALID_OBSERVATION = -1
_NO_ACTION = -1  # the result for a state without a roll
_GREEDY = -1.0  # the value of a `uniform` argument that selects the greedy action instead of sampling
_MAX_ACTION_COUNT = max(ACTION_COUNTS.values())


@inline
def _sample_index(logits: Array, uniform: float) -> int:
    """Sample from the softmax by inverting its distribution function, or take the argmax if `_GREEDY`."""
    best, max_logit = 0, logits[0]
    for index in range(1, len(logits)):
        best, max_logit = index if logits[index] > max_logit else best, max(max_logit, logits[index])
    if uniform == _GREEDY:
        return best
    total = 0.0
    for logit in logits:
        total += math.exp(np.float64(logit - max_logit))
    remainder = uniform * total
    for index in range(len(logits)):
        remainder -= math.exp(np.float64(logits[index] - max_logit))
        if remainder < 0:
            return index
    return best


@inline
def _write_allowed_mask(tables: Tables, game: Game, allowed: Array, mask: Array) -> None:
    write_action_mask(tables, game, mask)
    for action in range(len(mask)):
        mask[action] &= allowed[action]


@inline
def _select_from_outputs(
    network: Fields, tables: Tables, game: Game, uniform: float, logits: Array, mask: Array
) -> int:
    """Select an action in `mask` from the `logits` of all actions, which are overwritten."""
    policy_type, exploration_rate = network[3:5]
    if policy_type == Q_POLICY:  # epsilon-greedy: exploring is sampling from equal logits
        is_exploring = 0 <= uniform < exploration_rate
        uniform = uniform / exploration_rate if is_exploring else _GREEDY
        for action in range(len(mask)):
            logits[action] = 0.0 if is_exploring else logits[action]
    if policy_type >= UNMASKED_POLICY:
        action = _sample_index(logits[: len(mask)], uniform)
        action = canonicalize_action(game, find_nearest_action(tables, game, action, len(mask)), len(mask))
        if mask[action]:  # otherwise a caller's mask excludes it
            return action
    candidates = allocate_on_stack(_MAX_ACTION_COUNT)
    candidate_count = list_actions(mask, candidates)
    for index in range(candidate_count):
        logits[index] = logits[candidates[index]]
    return int(candidates[_sample_index(logits[:candidate_count], uniform)])


@batch_kernel
def select_actions(
    network: Fields,
    tables: Array,
    games: Games,
    indices: Array,
    allowed: Array,
    uniforms: Array,
    workspace: Array,
    actions: Array,
) -> None:
    """Write an action for each of the games `indices` into `actions`.

    Args:
        network: The policy.
        tables: The lookup tables of the rules.
        games: The game records.
        indices: int64, of shape (n,).
        allowed: int8, of shape (action count,): 1 for the actions that may be selected where they are legal.
        uniforms: n random numbers in [0, 1), or an empty array to select the greedy actions.
        workspace: The result of `Network.allocate_workspace`.
        actions: The output, of shape (n,).
    """
    has_afterstates, clips_observations = network[3] == AFTERSTATE_POLICY, network[5]
    mask, row_actions = allocate_on_stack(_MAX_ACTION_COUNT)[: len(allowed)], allocate_on_stack(MAX_ROWS)
    tile_slots, first_rows = allocate_on_stack(TILE_ROWS), allocate_on_stack(MAX_ROWS)
    inputs, game_count, row_count = workspace[0], 0, 0
    for slot in range(len(indices)):
        game = games[indices[slot]]
        _write_allowed_mask(tables[0], game, allowed, mask)
        candidates = row_actions[row_count : row_count + list_actions(mask, row_actions[row_count:])]
        actions[slot] = candidates[0] if len(candidates) else _NO_ACTION
        if len(candidates) > 1:
            tile_slots[game_count], first_rows[game_count] = slot, row_count
            if has_afterstates:
                write_afterstate_rows(tables[0], game, candidates, len(mask), inputs[row_count:])
            else:
                clear_row(inputs[row_count])
                write_observation(tables[0], game, game.player, inputs[row_count])
                if clips_observations:
                    clip_observation(tables[0], game, inputs[row_count])
            game_count, row_count = game_count + 1, row_count + (len(candidates) if has_afterstates else 1)
        if row_count < TILE_ROWS and slot < len(indices) - 1:
            continue
        outputs, first_rows[game_count] = workspace[run_forward_pass(network, workspace, row_count)], row_count
        for index, tile_slot in enumerate(tile_slots[:game_count]):
            row, uniform = np.int64(first_rows[index]), uniforms[tile_slot] if len(uniforms) else _GREEDY
            if has_afterstates:
                actions[tile_slot] = row_actions[row + _sample_index(outputs[row : first_rows[index + 1], 0], uniform)]
            else:
                game = games[indices[tile_slot]]
                _write_allowed_mask(tables[0], game, allowed, mask)
                actions[tile_slot] = _select_from_outputs(network, tables[0], game, uniform, outputs[row], mask)
        game_count = row_count = 0


@batch_kernel
def finish_turns(
    network: Fields,
    tables: Array,
    games: Games,
    queue: Array,
    allowed: Array,
    uniforms: Array,
    workspace: Array,
    actions: Array,
) -> None:
    """Implement `TurnAgent.finish_turns` for the games in `queue`. The arguments are those of `select_actions`.

    `queue`, `uniforms` and `actions` are overwritten.
    """
    while len(queue):
        for slot in range(min(len(uniforms), len(queue))):
            uniforms[slot] = sample_decision_uniform(games[queue[slot]])
        select_actions(network, tables, games, queue, allowed, uniforms, workspace, actions)
        count = 0
        for slot, index in enumerate(queue):
            move, queue[count] = decode_action(tables[0], games[index], actions[slot], len(allowed)), index
            count += apply_move_and_roll(tables[0], games[index], move)
        queue = queue[:count]


@kernel
def predict_action(
    network: Fields, tables: Array, games: Games, observation: Array, allowed: Array, uniforms: Array, workspace: Array
) -> int:
    """Decode `observation` into `games[0]`, and return the action of `select_actions`, or `INVALID_OBSERVATION`."""
    read_observation(tables[0], observation, games[0])
    if find_mismatched_entry(tables[0], games[0], observation, workspace[0, 0]) != NO_MISMATCH:
        return INVALID_OBSERVATION
    indices, actions = allocate_on_stack(1, np.int64), allocate_on_stack(1, np.int64)
    indices[0] = 0
    select_actions(network, tables, games, indices, allowed, uniforms, workspace, actions)
    return int(actions[0])

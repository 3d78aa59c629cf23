"""The transition function: the only implementation of the rules of play.

The engine, the solver, the baselines and `State` all call these inline functions. The scores determine whether the
last round has started and who started it, so the game record has no flag for that. Conditions that depend on the dice
are multiplied in where possible, because the CPU cannot predict a branch on them.
"""

from farkle_env._numba import inline
from farkle_env.core.dice import NO_ROLL, sample_roll
from farkle_env.core.game import (
    DICE_COUNT,
    FARKLES_FOR_PENALTY,
    MAX_PLAYERS,
    OVER,
    PLAYING,
    POINT_UNIT,
    TRUNCATED,
    Game,
)
from farkle_env.core.tables import BANK_BIT, IMMEDIATE, KEEP_COUNT, KEEP_SIZE, LAST_CHANCE, Tables

CERTAIN_LOSS, UNDECIDED, CERTAIN_WIN = range(3)


@inline
def get_next_seat(game: Game, seat: int) -> int:
    """Return the seat that plays after `seat`."""
    return int((seat + 1) * (seat + 1 < game.players))


@inline
def is_opening(game: Game) -> bool:
    """Return whether the opening minimum applies to the current player."""
    return bool(game.scores[game.player] <= 0)


@inline
def get_min_bank(tables: Tables, game: Game) -> int:
    """Return the lowest turn total that the current player may bank."""
    return int(tables.min_opening_bank if is_opening(game) else tables.min_bank)


@inline
def get_max_score(game: Game) -> int:
    """Return the highest score. Empty seats count as 0, so that the loop has constant bounds and unrolls."""
    max_score = max(game.scores[0], game.scores[1])
    if game.players > 2:
        for seat in range(2, MAX_PLAYERS):
            max_score = max(max_score, game.scores[seat])
    return int(max_score)


@inline
def is_last_round(tables: Tables, game: Game) -> bool:
    """Return whether a player of a multiplayer game has reached the target."""
    return bool(game.players > 1 and get_max_score(game) >= tables.target)


@inline
def is_over_before_seat(tables: Tables, game: Game, seat: int) -> bool:
    """Return whether a multiplayer game with these scores ends when the turn passes to `seat`."""
    if tables.ending == LAST_CHANCE:
        return bool(game.scores[seat] >= tables.target)
    return is_last_round(tables, game) and (seat == 0 or tables.ending == IMMEDIATE)


@inline
def count_remaining_turns(tables: Tables, game: Game) -> int:
    """Count the turns after the current one, in the last round."""
    turn_count, seat = 0, get_next_seat(game, game.player)
    while turn_count < game.players - 1 and not is_over_before_seat(tables, game, seat):
        turn_count, seat = turn_count + 1, get_next_seat(game, seat)
    return turn_count


@inline
def compute_status(tables: Tables, game: Game) -> int:
    """Return `PLAYING`, `OVER` or `TRUNCATED` for a game at the start of a turn."""
    if game.players == 1:
        return OVER if game.round >= tables.solo_rounds else PLAYING
    if is_over_before_seat(tables, game, game.player):
        return OVER
    if game.round >= tables.round_limit and not is_last_round(tables, game):
        return TRUNCATED
    return PLAYING


@inline
def start_turn(game: Game) -> None:
    """Reset the per-turn fields."""
    game.turn_points = 0
    game.dice_left = DICE_COUNT
    game.roll = NO_ROLL
    game.rolls_this_turn = 0


@inline
def _end_turn(tables: Tables, game: Game) -> None:
    game.player = get_next_seat(game, game.player)
    game.round += game.player == 0
    start_turn(game)
    game.status = compute_status(tables, game)


@inline
def apply_bank(tables: Tables, game: Game, points: int) -> None:
    """Add `points` to the current player's score and end the turn."""
    game.scores[game.player] += points
    game.farkles[game.player] = 0
    _end_turn(tables, game)


@inline
def apply_farkle(tables: Tables, game: Game) -> None:
    """End the turn without points, and apply the penalty for a third consecutive farkle."""
    player = game.player
    game.seat_farkle_count += player == game.seat
    game.farkles[player] += 1
    if game.farkles[player] == FARKLES_FOR_PENALTY:
        game.farkles[player] = 0
        game.scores[player] = max(game.scores[player] - tables.farkle_penalty, tables.score_floor)
    _end_turn(tables, game)


@inline
def apply_roll(tables: Tables, game: Game, roll: int) -> None:
    """Make `roll` the current roll, or apply a farkle if none of its dice scores."""
    if tables.max_points[roll] > 0:
        game.roll = roll
    else:
        apply_farkle(tables, game)


@inline
def count_dice_left(roll_size: int, keep_size: int) -> int:
    """Count the dice to roll after a keep: the rest, or all six for hot dice."""
    return roll_size - keep_size + DICE_COUNT * (keep_size == roll_size)


@inline
def get_turn_total(tables: Tables, game: Game, move: int) -> int:
    """Return the turn's points including the keep of `move`."""
    return int(game.turn_points + POINT_UNIT * abs(tables.keep_units[game.roll, move & (KEEP_COUNT - 1)]))


@inline
def get_max_turn_total(tables: Tables, game: Game) -> int:
    """Return the turn's points including the highest-scoring keep."""
    return int(game.turn_points + tables.max_points[game.roll])


@inline
def is_turn_total_legal(tables: Tables, game: Game, total: int, banks: bool) -> bool:
    """Return whether a keep that raises the turn's points to `total` may be followed by banking, or by rolling."""
    return bool((total > game.turn_points) & ((not banks) | (total >= get_min_bank(tables, game))))


@inline
def is_move_legal(tables: Tables, game: Game, move: int) -> bool:
    """Return whether `move` is legal for the current roll."""
    return is_turn_total_legal(tables, game, get_turn_total(tables, game, move), move >= BANK_BIT)


@inline
def apply_move(tables: Tables, game: Game, move: int) -> None:
    """Apply a legal move. The result is its afterstate: a chance node before the next roll, or a terminal state."""
    total = get_turn_total(tables, game, move)
    game.decision_count += 1
    if move >= BANK_BIT:
        apply_bank(tables, game, total)
    else:
        game.turn_points = total
        game.dice_left = count_dice_left(game.dice_left, KEEP_SIZE[move])
        game.roll = NO_ROLL


@inline
def apply_move_and_roll(tables: Tables, game: Game, move: int) -> bool:
    """Apply a legal move and the turn's next roll, unless that is external. Return whether the player moves again."""
    apply_move(tables, game, move)
    if move < BANK_BIT and not game.uses_external_rolls:
        apply_roll(tables, game, sample_roll(game))
    return bool(game.roll != NO_ROLL)


@inline
def _compute_share_from_scores(tables: Tables, game: Game, seat: int) -> float:
    """Return the win share of `seat` if the current scores are final."""
    max_score = get_max_score(game)
    if game.scores[seat] < max_score:
        return 0.0
    # Starting at the current player visits the seats in the order in which they reached the target.
    winner_count, first_winner, other_seat = 0, seat, int(game.player)
    for _ in range(game.players):
        if game.scores[other_seat] == max_score:
            first_winner = other_seat if winner_count == 0 else first_winner
            winner_count += 1
        other_seat = get_next_seat(game, other_seat)
    return 1.0 / winner_count if tables.ties_shared else 1.0 * (seat == first_winner)


@inline
def compute_win_share(tables: Tables, game: Game, seat: int) -> float:
    """Return the fraction of the win that `seat` has in a finished game. A truncated game is a tie among all."""
    if game.status == TRUNCATED or game.players == 1:
        return 1.0 / int(game.players)
    return _compute_share_from_scores(tables, game, seat)


@inline
def classify_bank_outcome(tables: Tables, game: Game, points: int) -> int:
    """Return `CERTAIN_LOSS`, `UNDECIDED` or `CERTAIN_WIN` for the current player banking `points`."""
    player = game.player
    if max(get_max_score(game), game.scores[player] + points) < tables.target or game.players == 1:
        return UNDECIDED
    game.scores[player] += points
    game.player = get_next_seat(game, player)
    share, is_over = _compute_share_from_scores(tables, game, player), is_over_before_seat(tables, game, game.player)
    game.player = player
    game.scores[player] -= points
    if share == 0:
        return CERTAIN_LOSS
    return CERTAIN_WIN if is_over and share == 1 else UNDECIDED

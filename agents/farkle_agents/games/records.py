"""Game records as JSON Lines: a header line for each game, then one line for each roll and each move."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farkle_agents.evaluation.match import iterate_chunks, reset_chunk
from farkle_agents.seeding import seed_global_generators
from farkle_env import FARKLE_MOVE, FarkleError, Move, Positions, State
from farkle_env._numba import Array
from farkle_env._utils import expand_user_path, open_atomically, parse_json, validate_format_version
from farkle_env.agents import Replies, Reply
from farkle_env.core import ROLLS, RulesLike, decode_move, load_stored_rules, validate_dice
from farkle_env.engine import Engine

RECORD_FORMAT = 2
"""Format 2 adds a text agent's `replies` to a move, and the move `farkle`. A game without either has format 1."""
MAX_LINE_CHARACTERS = 65_536

Event = Move | tuple[int, ...]
"""A move, or the faces of a roll."""


@dataclass
class GameRecord:
    """The history of one game, which may be unfinished.

    Attributes:
        names: The player names, by seat.
        start: The initial state.
        events: The rolls (tuples of faces) and moves (`Move`), in order.
        replies: A text agent's replies for a move, by the move's index in `events`.
    """

    names: list[str]
    start: State
    events: list[Event] = field(default_factory=list)
    replies: dict[int, list[Reply]] = field(default_factory=dict)

    def append_event(self, event: Event, replies: Sequence[Reply] = ()) -> None:
        """Add a roll, or a move and its replies, without validation."""
        if replies:
            self.replies[len(self.events)] = list(replies)
        self.events.append(event)

    def serialize_event(self, index: int) -> dict[str, Any]:
        """Return the JSON data of `events[index]`, with its replies."""
        event = self.events[index]
        if not isinstance(event, Move):
            return {"roll": event}
        data: dict[str, Any] = {"farkle": True} if event is FARKLE_MOVE else event._asdict()
        if index in self.replies:
            data["replies"] = [reply._asdict() for reply in self.replies[index]]
        return data

    def steps(self) -> Iterator[tuple[State, Event, State]]:
        """Replay the game.

        Yields:
            For each event, the tuple (state before, roll or move, state after).
        """
        state = self.start
        for event in self.events:
            before, state = state, apply_event(state, event)
            yield before, event, state


def apply_event(state: State, event: Event) -> State:
    """Return the successor of `state` after a roll or move, or raise `FarkleError` if the event is illegal."""
    if state.over:
        raise FarkleError("the game is already over.")
    return state.after(event) if isinstance(event, Move) else state.after_roll(event)


def create_initial_state(rules: RulesLike, players: int) -> State:
    """Return the chance node before a game's first roll."""
    return State(scores=(0,) * players, rules=rules)


def create_recording_engine(
    rules: RulesLike, agents: Sequence[Any], game_count: int, callback: Callable[[int, Event, Sequence[Reply]], None]
) -> Engine:
    """Create an engine that calls `callback(game_index, event, replies)` before it applies each roll and move."""
    pending_replies: dict[int, Sequence[Reply]] = {}

    def store_replies(positions: Positions, replies: Replies) -> None:
        pending_replies.update(zip(positions.games["index"], replies, strict=True))

    def report_moves(positions: Positions, moves: Array) -> None:
        for index, state, move in zip(positions.games["index"], positions.states(), moves, strict=True):
            callback(index, decode_move(state, move), pending_replies.pop(index, ()))

    def report_rolls(positions: Positions, rolls: Array) -> None:
        for index, roll in zip(positions.games["index"], rolls, strict=True):
            callback(index, ROLLS[roll], ())

    return Engine(
        rules, agents, game_count, move_callback=report_moves, roll_callback=report_rolls, reply_callback=store_replies
    )


def record_games(
    agents: Sequence[Any], games: int = 1, seed: int = 0, rules: RulesLike = "lite"
) -> Iterator[GameRecord]:
    """Play and record the games that `evaluate` plays first with the same seed.

    Args:
        agents: One agent or agent spec per player. The first agent's seat rotates from game to game.
        games: The number of games.
        seed: A non-negative integer.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.

    Yields:
        The record of each game.

    Raises:
        FarkleError: If an argument is invalid, or an agent fails.
    """
    for game_indices in iterate_chunks(games, 256):
        yield from _record_chunk(agents, game_indices, seed, rules)


def _record_chunk(agents: Sequence[Any], game_indices: range, seed: int, rules: RulesLike) -> Iterator[GameRecord]:
    def append_event(index: int, event: Event, replies: Sequence[Reply]) -> None:
        records[index].append_event(event, replies)

    with seed_global_generators(seed + game_indices.start):
        engine = create_recording_engine(rules, agents, len(game_indices), append_event)
        start = create_initial_state(rules, engine.players)
        records = [GameRecord([], start) for _ in game_indices]
        reset_chunk(engine, game_indices, seed)
        engine.advance(engine.all_indices)
    names = [agent.name if agent else "" for agent in engine.lineup.agents]
    for agent_ids, record in zip(engine.games["agent_ids"][:, : engine.players], records, strict=True):
        record.names = [names[agent_id] for agent_id in agent_ids]
        yield record


def write_records(path: str | os.PathLike[str], records: Iterable[GameRecord], *, overwrite: bool = True) -> None:
    """Write games as JSON Lines, atomically.

    Args:
        path: The destination file.
        records: The games, finished or not.
        overwrite: Whether to replace an existing file.

    Raises:
        OSError: If writing fails, or `path` exists and `overwrite` is false.
    """
    with open_atomically(expand_user_path(path), overwrite=overwrite) as file:
        for record in records:
            file.write("".join(json.dumps(line) + "\n" for line in _serialize_record(record)).encode())


def _serialize_record(record: GameRecord) -> Iterator[dict[str, Any]]:
    version = RECORD_FORMAT if record.replies or any(event is FARKLE_MOVE for event in record.events) else 1
    yield {"format": version, "rules": dict(record.start.rules), "players": record.names}
    for index, (before, _, after) in enumerate(record.steps()):
        yield {"player": before.player, **record.serialize_event(index)}
        if after.over:
            yield {"scores": after.scores}


def read_records(path: str | os.PathLike[str]) -> Iterator[GameRecord]:
    """Read games from a JSON Lines file, and validate every roll and move against the game's rules.

    Args:
        path: A file written by `write_records` or `--record`.

    Yields:
        The record of each game, which may be unfinished.

    Raises:
        FarkleError: If the file is empty or a line is invalid. The message gives the line number.
        OSError: If the file cannot be read.
    """
    record, state = None, State()
    for line_number, text in _read_lines(expand_user_path(path)):
        try:
            line = parse_json(text)
            if not isinstance(line, dict):
                raise FarkleError("each line must be a JSON object.")
            if record is None or "format" in line:
                previous_record, record = record, _parse_header(line)
                state = record.start
                if previous_record:
                    yield previous_record
            else:
                state = _apply_line(record, state, line)
        except FarkleError as error:
            raise FarkleError(f"{path}, line {line_number}: {error}") from None
    if record is None:
        raise FarkleError(f"{path} contains no game.")
    yield record


def _read_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(text) == MAX_LINE_CHARACTERS:
                    raise FarkleError(f"{path}, line {line_number} is over {MAX_LINE_CHARACTERS:,} characters long.")
                if text.strip():
                    yield line_number, text
    except UnicodeDecodeError:
        raise FarkleError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse_header(line: dict[str, Any]) -> GameRecord:
    validate_format_version("the record", line.get("format", RECORD_FORMAT), RECORD_FORMAT)
    if line.keys() != {"format", "rules", "players"} or not isinstance(names := line["players"], list):
        raise FarkleError("expected a header with the keys format, rules and players (a list).")
    return GameRecord(list(map(str, names)), create_initial_state(load_stored_rules(line["rules"]), len(names)))


def _apply_line(record: GameRecord, state: State, line: dict[str, Any]) -> State:
    event: Event
    if line.keys() == {"scores"}:
        if not state.over or line["scores"] != list(state.scores):
            raise FarkleError(f"the game does not end with these scores; its replayed state is {state}.")
        return state
    move_keys = line.keys() - {"replies"}
    if line.keys() == {"player", "roll"}:
        event = validate_dice(line["roll"], "roll")
    elif move_keys == {"player", "farkle"} and line["farkle"] is True:
        event = FARKLE_MOVE
    elif move_keys == {"player", "keep", "bank"} and isinstance(line["bank"], bool):
        event = Move(validate_dice(line["keep"], "keep"), line["bank"])
    else:
        raise FarkleError(
            "expected the keys player and roll; player, keep and bank (true or false); player and farkle; or scores."
        )
    if line["player"] != state.player and not state.over:
        raise FarkleError(f"it is the turn of player {state.player}.")
    record.append_event(event, _parse_replies(line.get("replies", [])))
    return apply_event(state, event)


def _parse_replies(data: object) -> list[Reply]:
    replies = []
    for item in data if isinstance(data, list) else [None]:
        match item:
            case {"text": str(text), "error": str() | None as error}:
                replies.append(Reply(text, error))
            case _:
                raise FarkleError("replies must be a list of objects with the keys text and error (text or null).")
    return replies

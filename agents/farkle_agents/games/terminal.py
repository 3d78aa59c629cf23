"""An interactive game in the terminal, between humans and agents."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from farkle_agents.evaluation.formatting import format_value, get_metric_name
from farkle_agents.games.records import Event, GameRecord, apply_event, create_initial_state, create_recording_engine
from farkle_agents.games.review import compute_regret, format_dice, format_event, format_regret, is_forced
from farkle_agents.players.scripted import MaxScore
from farkle_env import BatchAgent, FarkleError, Move, Positions, Rules, State
from farkle_env._numba import Array
from farkle_env._utils import escape_control_characters
from farkle_env.agents import Reply
from farkle_env.render import draw_text
from farkle_env.solver import Solution

HELP = """\
Type the faces to keep, and add "bank" to end your turn with the points:
  1 5   or   15      keep a 1 and a 5, and roll the rest
  1,5 bank   or 15b  keep them, and bank
  bank   or   all    keep the highest-scoring dice, and bank or roll again
  hint, help, quit"""
_LISTED_MOVE_COUNT = 3


class _QuitError(FarkleError):
    """A human ended the game. The engine propagates a `FarkleError` from an agent unchanged."""


class TerminalGame(BatchAgent):
    """One game on `Engine`. This object is also the agent of the human seats, whose moves it reads from stdin.

    Args:
        agents: The agent of each seat, or None for a human.
        rules: The rules.
        seed: The seed, as for `env.reset`, or None for a random one.
        get_solution: Returns the optimal values, if any. It may be slow, so only hints and the review call it.
        pause_seconds: The delay after each printed event.

    Attributes:
        record: The game so far.
    """

    name = "human"

    def __init__(
        self,
        agents: Sequence[BatchAgent | None],
        rules: Rules,
        seed: int | None,
        get_solution: Callable[[], Solution | None],
        pause_seconds: float,
    ) -> None:
        self._agents, self._get_solution, self._pause_seconds = agents, get_solution, pause_seconds
        names = [agent.name if agent else "You" if agents.count(None) == 1 else "Player" for agent in agents]
        names = [
            escape_control_characters(f"{name} {seat + 1}" if names.count(name) > 1 else name)
            for seat, name in enumerate(names)
        ]
        self._state = create_initial_state(rules, len(agents))
        self.record = GameRecord(names, self._state)
        self._engine = create_recording_engine(rules, [agent or self for agent in agents], 1, self._handle_event)
        if seed is not None:
            self._engine.seed(self._engine.all_indices, [seed])

    def play(self) -> None:
        """Play until the game ends or a human quits."""
        print(HELP)
        self._engine.reset(self._engine.all_indices, seat=0)
        try:
            self._engine.advance(self._engine.all_indices)
        except _QuitError:
            print("\nQuit before the end of the game.")
        else:
            print(f"\n{draw_text(self._state, names=self.record.names)}", end="")

    def _handle_event(self, _game_index: int, event: Event, replies: Sequence[Reply]) -> None:
        before, self._state = self._state, apply_event(self._state, event)
        self.record.append_event(event, replies)
        if self._agents[before.player] or not self._state.dice:  # a human's roll is drawn with the prompt
            print(format_event(self.record.names[before.player], before, event, self._state), flush=True)
            time.sleep(self._pause_seconds)

    def act(self, positions: Positions) -> Array:
        """Prompt until the human types a legal move, and return its action: of shape (1,)."""
        state = positions.state(0)
        print(f"\n{draw_text(state, names=self.record.names)}", end="")
        while True:
            try:
                text = input(f"Keep from {format_dice(state.dice)}> ").strip().lower()
                if text in ("q", "quit", "exit"):
                    break
                if text not in ("h", "hint", "?", "help"):
                    return np.array([state.action_of(state.parse_move(text, numbered=False))])
                print(self._format_hint(state) if text in ("h", "hint") else HELP)
            except EOFError:
                break
            except (FarkleError, UnicodeDecodeError) as error:
                print(escape_control_characters(f"Invalid move: {error}"))
        raise _QuitError

    def _format_hint(self, state: State) -> str:
        if (solution := self._get_solution()) is None:
            return f"Hint: max-score would {MaxScore().choose(state)}."
        solo, move_values = state.players == 1, list(solution.move_values(state).items())[:_LISTED_MOVE_COUNT]
        lines = (f"  {move}: {format_value(value, solo)}" for move, value in move_values)
        return "\n".join([f"Hint, by {get_metric_name(solo, 'expected score')} under optimal play:", *lines])

    def print_review(self) -> None:
        """Print how many of the humans' unforced moves were optimal, and those with the highest regret."""
        decisions = [
            (state, event)
            for state, event, _ in self.record.steps()
            if isinstance(event, Move) and self._agents[state.player] is None and not is_forced(state)
        ]
        if not decisions or (solution := self._get_solution()) is None:
            return
        mistakes = [(regret, *decision) for decision in decisions if (regret := compute_regret(solution, *decision))]
        print(f"\nReview: {len(decisions) - len(mistakes)} of {len(decisions)} unforced moves were optimal.")
        for _, state, move in sorted(mistakes, key=lambda mistake: -mistake[0])[:_LISTED_MOVE_COUNT]:
            context = f"round {state.round + 1}, {format_dice(state.dice)} with {state.turn_points:,} turn points"
            print(f"  {self.record.names[state.player]}, {context}: {move}  [{format_regret(solution, state, move)}]")

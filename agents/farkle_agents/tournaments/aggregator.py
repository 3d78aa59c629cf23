"""Aggregation of a tournament's results, independent of how its chunks were scheduled."""

import math
import threading

from farkle_agents.evaluation.match import CHUNK_GAMES, MatchStatistics
from farkle_agents.tournaments.results import Matchup
from farkle_agents.tournaments.tasks import Forfeit


class ResultAggregator:
    """Sums results in task order, whatever their completion order.

    A forfeit discards the agent's matches, including later forfeits in them. Skipping those tasks, which depends on
    timing, therefore does not change the result.
    """

    def __init__(self, names: list[str], matchups: list[Matchup], games: int) -> None:
        self._names, self._matchups, self._chunks_per_match = names, matchups, math.ceil(games / CHUNK_GAMES)
        self._reorder_buffer: dict[int, MatchStatistics | Forfeit | None] = {}
        self._lock = threading.Lock()  # joblib consumes the task iterator on its own thread
        self._forfeited_indices: frozenset[int] = frozenset()
        self.completed_count, self.task_count = 0, len(matchups) * self._chunks_per_match
        self.statistics: dict[Matchup, MatchStatistics] = {}
        self.forfeits: list[Forfeit] = []

    def is_discarded(self, matchup: Matchup) -> bool:
        """Return whether an agent in `matchup` has forfeited."""
        return not self._forfeited_indices.isdisjoint(matchup)

    def add_result(self, task_index: int, result: MatchStatistics | Forfeit | None) -> None:
        """Add a task's result, or None if the task was skipped."""
        with self._lock:
            self._reorder_buffer[task_index] = result
            while self.completed_count in self._reorder_buffer:
                matchup = self._matchups[self.completed_count // self._chunks_per_match]
                self._apply_result(matchup, self._reorder_buffer.pop(self.completed_count))
                self.completed_count += 1

    def _apply_result(self, matchup: Matchup, result: MatchStatistics | Forfeit | None) -> None:
        if result is None or self.is_discarded(matchup):
            return
        if isinstance(result, MatchStatistics):
            self.statistics[matchup] = self.statistics[matchup] + result if matchup in self.statistics else result
            return
        self.forfeits.append(result)
        self._forfeited_indices |= {self._names.index(result.agent)}
        self.statistics = {key: value for key, value in self.statistics.items() if not self.is_discarded(key)}

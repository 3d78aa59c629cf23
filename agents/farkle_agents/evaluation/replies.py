"""Statistics of a text agent's replies."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import computed_field

from farkle_agents.evaluation.serialization import Serializable
from farkle_agents.evaluation.statistics import add_fields
from farkle_env import Positions
from farkle_env.agents import Replies

MAX_EXAMPLE_COUNT = 3
MAX_EXAMPLE_CHARACTERS = 200


@dataclass(frozen=True, order=True)
class UnusableReply:
    """A reply without a legal move.

    Attributes:
        text: The last 200 characters of the reply.
        error: The parser's error message.
    """

    text: str
    error: str


@dataclass(frozen=True)
class ReplyStatistics(Serializable):
    """Sums over the decisions for which a `TextAgent` prompted its model.

    Attributes:
        decisions: The number of those decisions. A forced move is not one.
        prompts: The number of prompts, including retries.
        farkles: The number of decisions without a usable reply, each of which was played as a farkle.
        examples: The final replies of up to three such decisions: the first in sort order, whatever the scheduling.
    """

    decisions: int = 0
    prompts: int = 0
    farkles: int = 0
    examples: tuple[UnusableReply, ...] = ()

    @classmethod
    def from_replies(cls, replies: Replies) -> ReplyStatistics:
        """Create the statistics of a batch, from each state's replies."""
        final_replies = [attempts[-1] for attempts in replies if attempts]
        unusable = [UnusableReply(text[-MAX_EXAMPLE_CHARACTERS:], error) for text, error in final_replies if error]
        return cls(len(final_replies), sum(map(len, replies)), len(unusable), _select_examples(unusable))

    def __add__(self, other: ReplyStatistics) -> ReplyStatistics:
        return add_fields(self, other, examples=_select_examples(self.examples + other.examples))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unusable_rate(self) -> float:
        """The fraction of `decisions` that were played as a farkle."""
        return self.farkles / max(self.decisions, 1)

    def get_summary(self) -> str:
        """Return one sentence with the counts and the rate."""
        return (
            f"{self.farkles:,} of {self.decisions:,} decisions ({self.unusable_rate:.1%}) had no usable reply and "
            f"count as farkles; {self.prompts:,} prompts."
        )


def _select_examples(examples: Iterable[UnusableReply]) -> tuple[UnusableReply, ...]:
    return tuple(sorted(set(examples))[:MAX_EXAMPLE_COUNT])


def sum_by_key[Key](items: Iterable[tuple[Key, ReplyStatistics | None]]) -> dict[Key, ReplyStatistics]:
    """Add the statistics that have the same key, ignoring None."""
    totals: dict[Key, ReplyStatistics] = {}
    for key, statistics in items:
        if statistics:
            totals[key] = totals.get(key, ReplyStatistics()) + statistics
    return totals


class ReplyTracker:
    """A reply callback that accumulates `statistics` by agent index. Agent 0 is in each game's `seat`."""

    def __init__(self) -> None:
        self.statistics: defaultdict[int, ReplyStatistics] = defaultdict(ReplyStatistics)

    def __call__(self, positions: Positions, replies: Replies) -> None:
        """Record the replies for each of `positions`."""
        agent_indices = (positions.games["player"].astype(int) - positions.games["seat"]) % positions.players
        for agent_index in set(agent_indices.tolist()):
            rows = (agent_indices == agent_index).nonzero()[0]
            self.statistics[agent_index] += ReplyStatistics.from_replies([replies[row] for row in rows])

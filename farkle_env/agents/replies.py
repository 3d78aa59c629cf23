"""The actions of an agent that parses its moves from text, and the replies behind them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from farkle_env._numba import Array
from farkle_env.core.positions import Positions


class Reply(NamedTuple):
    """A language model's reply to one prompt.

    Attributes:
        text: The reply, or its end if it is long.
        error: Why it is unusable, or None if its move was played.
    """

    text: str
    error: str | None = None


type Replies = Sequence[Sequence[Reply]]
"""The replies for each state of a batch, in the order of the attempts. A forced move has none."""
type ReplyCallback = Callable[[Positions, Replies], None]


class TextActions(np.ndarray[Any, Any]):
    """A result of `BatchAgent.act` in which `FARKLE_ACTION` is a farkle. In any other array it is an illegal move."""

    replies: Replies = ()  # an array derived from an instance has none

    @classmethod
    def create(cls, actions: Sequence[int] | Array, replies: Replies) -> TextActions:
        """Attach each state's `replies` to the `keeps` actions `actions`, of shape (n,)."""
        instance = np.array(actions, np.int64).view(cls)
        instance.replies = replies
        return instance

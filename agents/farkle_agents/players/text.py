"""`TextAgent`: a language model as an agent."""

import itertools
import reprlib
from collections.abc import Callable, Sequence

from farkle_env import AgentError, BatchAgent, FarkleError, Positions, State
from farkle_env._numba import Array
from farkle_env._utils import validate_integer
from farkle_env.agents import Reply, TextActions
from farkle_env.core import FARKLE_ACTION

MAX_RETRIES = 10
MAX_STORED_CHARACTERS = 4_000
"""The stored reply text of one decision, over all attempts. Escaped as JSON, it fits one line of a record."""


class TextAgent(BatchAgent):
    """An agent that sends prompts to a language model, and reads its moves with `State.parse_move`.

    A reply whose move is missing, ambiguous or illegal is unusable: the prompt is sent again with the error. After the
    last retry, the move is a farkle: `choose` returns `FARKLE_MOVE`, and `act` the action 0. A forced move needs no
    prompt. An exception from `generate`, such as a connection error, is an `AgentError` and never a farkle.

    Args:
        generate: A function from a list of prompts to a list with one reply for each.
        retries: The number of further prompts after an unusable reply, from 0 to 10.
        batch_size: The maximum number of prompts in one call of `generate`.
        name: The name in results, records and error messages.

    Raises:
        FarkleError: If an argument is invalid.
    """

    def __init__(
        self,
        generate: Callable[[list[str]], Sequence[str]],
        *,
        retries: int = 2,
        batch_size: int = 32,
        name: str = "text",
    ) -> None:
        if not callable(generate):
            raise FarkleError(f"generate must be a function of a list of prompts, not {reprlib.repr(generate)}.")
        self.generate, self.name = generate, name
        self.retries = validate_integer("retries", retries, 0, MAX_RETRIES)
        self.batch_size = validate_integer("batch_size", batch_size, 1)

    def build_prompt(self, state: State, error: str | None = None) -> str:
        """Build the prompt for one attempt. A subclass may override this.

        Args:
            state: A state with more than one legal move.
            error: Why the previous reply was unusable, or None in the first attempt.

        Returns:
            The rules, the state and the instruction. The rules come first, so that a server can cache that prefix.
        """
        feedback = f"Your previous reply was unusable: {error}\n" if error else ""
        instruction = 'End your reply with "move" and the number of the best move.'
        return f"{state.rules.to_text(state.players)}\n\n{state.to_text()}\n\n{feedback}{instruction}"

    def act(self, positions: Positions) -> Array:
        """Return the `keeps` action for each state, or 0 for a farkle: int64, of shape (n,)."""
        states, masks = positions.states(), positions.action_masks()
        actions = masks.argmax(axis=1)
        actions[masks.sum(axis=1) > 1] = FARKLE_ACTION
        replies: list[list[Reply]] = [[] for _ in states]
        max_length = MAX_STORED_CHARACTERS // (self.retries + 1)
        for attempt in range(self.retries + 1):
            for rows in itertools.batched((actions == FARKLE_ACTION).nonzero()[0], self.batch_size, strict=False):
                prompts = [self.build_prompt(states[row], replies[row][-1].error if attempt else None) for row in rows]
                for row, text in zip(rows, self._request_replies(prompts), strict=True):
                    stored_text = text[-max_length:].encode(errors="replace").decode()  # without lone surrogates
                    try:
                        actions[row] = states[row].action_of(states[row].parse_move(text))
                        replies[row].append(Reply(stored_text))
                    except FarkleError as error:
                        replies[row].append(Reply(stored_text, str(error)))
        return TextActions.create(actions, replies)

    def _request_replies(self, prompts: list[str]) -> Sequence[str]:
        count, texts = len(prompts), self.generate(prompts)
        if not isinstance(texts, list | tuple) or len(texts) != count or not all(isinstance(t, str) for t in texts):
            raise AgentError(f"{self.name}: generate must return a list of {count} str, not {reprlib.repr(texts)}.")
        return texts

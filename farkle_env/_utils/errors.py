"""Exception types, error messages and argument validation."""

import difflib
import operator
import reprlib
from collections.abc import Collection, Iterable
from typing import Any


class FarkleError(ValueError):
    """Invalid input: an argument, a file, a state or an agent.

    It is the base class of the package's errors. The message names the parameter and its value, and the
    command-line interface prints it without a traceback.
    """


class IllegalMoveError(FarkleError):
    """A move or action that is illegal in its state.

    It is raised by `State.after`, by an environment with `illegal_action="raise"`, and whenever an opponent or an
    evaluated agent returns an illegal move.
    """


class AgentError(FarkleError):
    """An agent's code raised an exception while it was imported, instantiated or queried for a move.

    The message names the agent and, for a move, the state. The original exception is the `__cause__`.
    """

    @classmethod
    def from_cause(cls, agent_name: str, cause: BaseException, context: str) -> AgentError:
        """Create the error for `cause`, which the agent raised in `context`, such as "on import"."""
        return cls(f"{agent_name} raised {type(cause).__name__}: {cause} {context}.")


def create_missing_extra_error(feature: object, extra: str) -> FarkleError:
    """Return the error for a `feature` whose optional dependency group `extra` is not installed."""
    return FarkleError(f'{feature} needs farkle-env[{extra}]. In the project directory, run: pip install ".[{extra}]"')


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Return an error message for an unknown `name`, with the closest match among `valid_names`."""
    choices = list(valid_names)
    matches = difflib.get_close_matches(str(name)[:80].lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"unknown {kind} {str(name)[:200]!r}.{hint} Choose from: {', '.join(choices)}."


def validate_choice(kind: str, name: object, choices: Collection[str]) -> str:
    """Return `name` stripped and in lowercase, or raise `FarkleError` if that is not in `choices`."""
    if isinstance(name, str) and (normalized_name := name.strip().lower()) in choices:
        return normalized_name
    raise FarkleError(format_unknown_name(kind, name, choices))


def validate_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int within the inclusive bounds, or raise `FarkleError`. Floats and bools are rejected."""
    try:
        number = operator.index(value)
    except TypeError:
        number = minimum - 1
    if isinstance(value, bool) or number < minimum or (maximum is not None and number > maximum):
        bounds = f"of {minimum:,} or more" if maximum is None else f"from {minimum:,} to {maximum:,}"
        raise FarkleError(f"{name} must be an integer {bounds}, not {reprlib.repr(value)}.")
    return number


def validate_format_version(subject: object, version: object, max_version: int) -> None:
    """Raise `FarkleError` unless `version` is an integer from 1 to `max_version`, or the text of one."""
    if not any(version in (supported, str(supported)) for supported in range(1, max_version + 1)):
        raise FarkleError(
            f"{subject} has format {reprlib.repr(version)}, but this release reads formats up to {max_version}. "
            "Upgrade farkle-env, or correct the format."
        )

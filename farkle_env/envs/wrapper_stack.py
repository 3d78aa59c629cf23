"""Access to a stack of Gymnasium wrappers, single or vector."""

from collections.abc import Callable, Iterator
from typing import Any


def iterate_wrappers(env: Any) -> Iterator[Any]:
    """Yield the wrappers of `env`, outermost first."""
    while env is not env.unwrapped:
        yield env
        env = env.env


def insert_innermost[Wrapper](env: Any, create_wrapper: Callable[[Any], Wrapper]) -> tuple[Any, Wrapper]:
    """Wrap `env.unwrapped` in place, so that the new wrapper sees actions and rewards that no other has modified.

    Args:
        env: An environment, with or without wrappers.
        create_wrapper: Creates the wrapper to insert, from the unwrapped environment.

    Returns:
        The outermost layer of the resulting stack, and the inserted wrapper.
    """
    outer_wrappers = list(iterate_wrappers(env))
    wrapper = create_wrapper(env.unwrapped)
    if not outer_wrappers:
        return wrapper, wrapper
    outer_wrappers[-1].env = wrapper
    return env, wrapper

"""Loading agents by name: registered ones, model files, and users' own code."""

import os
from typing import Any

from farkle_env._utils import FarkleError, expand_user_path
from farkle_env.agents.namespaces import SourceSnapshot
from farkle_env.agents.protocol import BatchAgent, as_agent, get_signature
from farkle_env.agents.python_agents import load_file_agent, load_module_agent
from farkle_env.agents.spec import AgentSpec, get_entry_points

_MODEL_LOADER = "model"


def resolve_agent(agent: Any) -> BatchAgent:
    """Return the agent for a name, a path, or anything that `as_agent` accepts.

    Raises:
        FarkleError: If a name is unknown or ambiguous, or the agent fails to load.
    """
    if not isinstance(agent, str | os.PathLike):
        return as_agent(agent)
    spec = AgentSpec.parse(agent)
    spec.validate()
    return load_spec(spec)


def load_spec(spec: AgentSpec) -> BatchAgent:
    """Load the agent of a validated spec. A file is read again on every call."""
    match spec.kind:
        case "file":
            return load_file_agent(SourceSnapshot.read(expand_user_path(spec.target)), str(spec.argument), spec.text)
        case "module":
            return load_module_agent(spec.target, str(spec.argument), spec.text)
        case "model":
            return _call_factory(_MODEL_LOADER, spec.target)
        case "registered":
            return _call_factory(spec.target, spec.argument)


def _call_factory(key: str, argument: str | None) -> BatchAgent:
    factory = get_entry_points()[key][0].load()
    arguments = [] if argument is None else [argument]
    try:
        get_signature(factory).bind(*arguments)
    except TypeError:
        hint = "takes nothing after a colon" if arguments else f"needs a value after a colon, as in {key}:VALUE"
        raise FarkleError(f"the agent {key!r} {hint}.") from None
    agent = factory(*arguments)
    has_own_name = isinstance(agent, BatchAgent) and agent.name != BatchAgent.name
    return agent if has_own_name else as_agent(agent, name=":".join([key, *arguments]))

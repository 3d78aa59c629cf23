"""Loading agents from users' Python files and modules."""

import contextlib
import copy
import importlib
import pickle
from collections.abc import Iterator
from types import ModuleType
from typing import Any, ClassVar

from farkle_env._numba import Array
from farkle_env._utils import AgentError, FarkleError, format_unknown_name
from farkle_env.agents.namespaces import MAIN_MODULE, ModuleNamespace, SourceSnapshot
from farkle_env.agents.protocol import BatchAgent, as_agent
from farkle_env.agents.spec import get_entry_points
from farkle_env.core.positions import Positions
from farkle_env.core.rules import Rules
from farkle_env.core.state import Move, State


class FileAgent(BatchAgent):
    """Mixin that runs, copies and pickles an agent inside the module namespace of its file.

    It is mixed into the agent's own class, so the agent keeps its attributes, methods and `isinstance` relations.
    """

    _namespace: ClassVar[ModuleNamespace]
    _original_class: ClassVar[type[BatchAgent]]

    def act(self, positions: Positions) -> Array:
        """Call the original `act` inside the namespace."""
        with self._namespace.activate():
            return self._original_class.act(self, positions)

    def check(self, rules: Rules, players: int) -> None:
        """Call the original `check` inside the namespace."""
        with self._namespace.activate():
            super().check(rules, players)

    def choose(self, state: State, *arguments: Any, **keywords: Any) -> Move:
        """Call the original `choose` inside the namespace."""
        with self._namespace.activate():
            return super().choose(state, *arguments, **keywords)

    @contextlib.contextmanager
    def _remove_mixin(self) -> Iterator[None]:
        with self._namespace.activate():
            bound_class, self.__class__ = self.__class__, self._original_class  # type: ignore[assignment]
            try:
                yield
            finally:
                self.__class__ = bound_class

    def __copy__(self) -> BatchAgent:
        with self._remove_mixin():
            agent = copy.copy(self)
        return _bind_namespace(agent, self._namespace)

    def __deepcopy__(self, memo: dict[int, Any]) -> BatchAgent:
        with self._remove_mixin():
            agent = copy.deepcopy(self, memo)
        return _bind_namespace(agent, self._namespace)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        import cloudpickle  # slow to import

        with self._remove_mixin():
            payload = cloudpickle.dumps(self)
        return _unpickle_file_agent, (self._namespace.snapshot, self.name, payload)


def _bind_namespace(agent: BatchAgent, namespace: ModuleNamespace) -> BatchAgent:
    if not isinstance(agent, FileAgent):  # a file may export an agent that it loaded from another file
        attributes = {"_namespace": namespace, "_original_class": type(agent), "__module__": __name__}
        agent.__class__ = type(type(agent).__name__, (FileAgent, type(agent)), attributes)
    return agent


def _unpickle_file_agent(snapshot: SourceSnapshot, name: str, payload: bytes) -> BatchAgent:
    namespace = ModuleNamespace(snapshot)
    with namespace.activate():
        _import_module(MAIN_MODULE, name)
        return _bind_namespace(pickle.loads(payload), namespace)


def load_file_agent(snapshot: SourceSnapshot, attribute: str, name: str) -> BatchAgent:
    """Run a Python file in a new module namespace, and return its `attribute` as an agent called `name`.

    Raises:
        FarkleError: If the file raises, or `attribute` is missing or is not an agent.
    """
    namespace = ModuleNamespace(snapshot)
    with namespace.activate():
        return _bind_namespace(copy.copy(load_module_agent(MAIN_MODULE, attribute, name)), namespace)


def load_module_agent(module_name: str, attribute: str, name: str) -> BatchAgent:
    """Import a module, and return its `attribute` as an agent called `name`.

    Raises:
        FarkleError: If the module is missing or raises, or `attribute` is missing or is not an agent.
    """
    module = _import_module(module_name, name)
    if not hasattr(module, attribute):
        public_names = [key for key in vars(module) if not key.startswith("_")]
        raise FarkleError(f"{name}: {format_unknown_name('name', attribute, public_names)}")
    return as_agent(getattr(module, attribute), name=name)


def _import_module(module_name: str, agent_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            message = format_unknown_name("agent", module_name, get_entry_points())
            raise FarkleError(f"no module {module_name}, and {message}") from None
        raise AgentError.from_cause(agent_name, error, "on import") from error

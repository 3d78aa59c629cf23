"""The agents of a tournament, serialized so that a worker on another machine can load them."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from farkle_agents.models.agent import NeuralAgent
from farkle_agents.models.model_file import MODEL_NAME, is_zip_file
from farkle_agents.models.network import UNMASKED_POLICY
from farkle_agents.players.text import TextAgent
from farkle_env import BatchAgent, FarkleError, as_agent
from farkle_env._utils import expand_user_path
from farkle_env.agents import AgentSpec, RandomAgent, SourceSnapshot, load_file_agent, load_module_agent, load_spec


@dataclass(frozen=True)
class Entrant:
    """An agent in a form that can be sent to another process.

    Attributes:
        name: The name in the results and in every message.
        is_builtin: Whether only this package's code plays. Any other agent is a Python agent, and is sandboxed.
        fingerprint: A hash of the agent's weights, source code or pickle. Stored tournaments pin its computation.
        source: What the agent is loaded from: its spec, or a pickle that is never stored.
        snapshot: The source code, if `source` denotes a Python file.
        canonical_spec: The normalized name of an agent that is loaded by its spec, whatever `name` is.
    """

    name: str
    is_builtin: bool
    fingerprint: str
    source: AgentSpec | bytes
    snapshot: SourceSnapshot | None = None
    canonical_spec: str = ""

    @property
    def has_pickle_fingerprint(self) -> bool:
        """Whether the fingerprint hashes a pickle, which differs between releases and Python versions."""
        return isinstance(self.source, bytes) and self.fingerprint == _compute_fingerprint(self.source)

    def load(self) -> BatchAgent:
        """Load the agent into this process."""
        if isinstance(self.source, bytes):
            return as_agent(cloudpickle.loads(self.source), name=self.name)
        if self.snapshot:
            return load_file_agent(self.snapshot, str(self.source.argument), self.name)
        if self.source.kind == "module":
            return load_module_agent(self.source.target, str(self.source.argument), self.name)
        return as_agent(load_spec(self.source), name=self.name)


def create_entrant(agent: Any, name: str | None = None) -> Entrant:
    """Create an entrant from a name, a path, or anything that `as_agent` accepts, without running a named file.

    Raises:
        FarkleError: If the name is unknown or ambiguous, or an agent object cannot be pickled.
    """
    spec = AgentSpec.parse(agent) if isinstance(agent, str | os.PathLike) else None
    if spec:
        spec.validate()
        if spec.is_python:
            return _create_python_entrant(spec, name or spec.text)
    loaded = load_spec(spec) if spec else as_agent(agent)
    is_builtin = type(loaded) is RandomAgent or type(loaded).__module__.startswith("farkle_agents.")
    is_builtin &= not isinstance(loaded, TextAgent)  # its `generate` is the user's code
    name = name or loaded.name
    if spec and not isinstance(loaded, NeuralAgent):
        return Entrant(name, is_builtin, "", spec, canonical_spec=loaded.name)
    try:
        pickled = cloudpickle.dumps(loaded)
    except Exception as error:
        raise FarkleError(f"{name} cannot be sent to another process ({error}). Name it as file.py:name.") from None
    if is_builtin and isinstance(loaded, NeuralAgent):
        network = loaded.network
        # Stored tournaments pin the fingerprints of all other networks, which omit these fields.
        extras = network.fields[3:] if network.policy_type >= UNMASKED_POLICY or network.clips_observations else ()
        options = repr((network.activation, loaded.actions, loaded.sample, *extras)).encode()
        return Entrant(name, True, _compute_fingerprint(network.weights.tobytes(), options), pickled)
    return Entrant(name, is_builtin, _compute_fingerprint(pickled), pickled)


def _create_python_entrant(spec: AgentSpec, name: str) -> Entrant:
    path = expand_user_path(spec.target) if spec.kind == "file" else _find_module_file(spec.target)
    if path is None:
        load_spec(spec)  # raises for a missing module, unless an import hook provides it
        return Entrant(name, False, _compute_fingerprint(), spec, canonical_spec=spec.text)
    snapshot = SourceSnapshot.read(path)
    is_standalone = spec.kind == "file" or path.stem == spec.target  # a package must be installed on the workers
    fingerprint = _compute_fingerprint(*snapshot.sources.values())
    return Entrant(name, False, fingerprint, spec, snapshot if is_standalone else None, spec.text)


def _find_module_file(module_name: str) -> Path | None:
    """Search `sys.path` directly: `importlib.util.find_spec` would run the parent packages in this process."""
    stems = (Path(directory, *module_name.split(".")) for directory in sys.path)
    return next((path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()), None)


def _compute_fingerprint(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]


def expand_model_directory(agent: Any) -> list[Any]:
    """Return the models and runs in a directory such as a run's `checkpoints`, or `[agent]` for anything else."""
    spec = AgentSpec.parse(agent) if isinstance(agent, str | os.PathLike) else None
    if not (spec and spec.kind == "model" and spec.target):
        return [agent]
    directory = expand_user_path(spec.target)
    if not directory.is_dir() or (directory / MODEL_NAME).exists():
        return [agent]
    model_paths = [
        path
        for path in sorted(directory.glob("[!.]*"))
        if path.suffix.lower() in (".safetensors", ".zip") or is_zip_file(path) or (path / MODEL_NAME).exists()
    ]
    return model_paths or [agent]

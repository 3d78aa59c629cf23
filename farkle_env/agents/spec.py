"""Parsing and validation of agent names."""

import functools
import os
import re
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal, Self

from farkle_env._utils import FarkleError, expand_user_path, format_unknown_name

ENTRY_POINT_GROUP = "farkle.agents"
BUILTIN_PREFIX = "builtin:"
_PYTHON_SPEC = re.compile(r"(?P<target>.+\.py|[^\W\d]\w*(\.\w+)*):(?P<attribute>[^\W\d]\w*)")
_MODEL_PATTERNS = ("*.safetensors", "*.zip", "*/*.safetensors")


@functools.cache
def get_entry_points() -> dict[str, list[EntryPoint]]:
    """Return the registered agent factories by lowercase name, sorted by name."""
    by_name: dict[str, dict[str, EntryPoint]] = {}
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        by_name.setdefault(entry_point.name.lower(), {})[entry_point.value] = entry_point
    return {name: list(by_name[name].values()) for name in sorted(by_name)}


@dataclass(frozen=True)
class AgentSpec:
    """A parsed agent name.

    Attributes:
        text: The name as given, without surrounding whitespace.
        kind: How the agent is loaded.
        target: The entry-point name, Python file, module name or model path, according to `kind`.
        argument: The text after the colon (a factory argument or an attribute name), or None.
    """

    text: str
    kind: Literal["registered", "file", "module", "model"]
    target: str
    argument: str | None = None

    @classmethod
    def parse(cls, name: str | os.PathLike[str]) -> Self:
        """Classify `name` by its syntax alone. A path object never denotes a registered agent."""
        text = os.fspath(name).strip()
        has_prefix = text.lower().startswith(BUILTIN_PREFIX)
        key, colon, argument = text[len(BUILTIN_PREFIX) if has_prefix else 0 :].partition(":")
        if has_prefix or key.lower() in get_entry_points():
            if isinstance(name, str):
                return cls(text, "registered", key.lower(), argument.strip() if colon else None)
        elif match := _PYTHON_SPEC.fullmatch(text):
            target, attribute = match.group("target", "attribute")
            return cls(text, "file" if target.endswith(".py") else "module", target, attribute)
        return cls(text, "model", text)

    @property
    def is_python(self) -> bool:
        """Whether loading this agent imports and runs a user's Python code."""
        return self.kind in ("file", "module")

    def exists(self) -> bool:
        """Return whether the entry point or path exists. A module is assumed to, since finding it runs code."""
        if self.kind == "registered":
            return self.target in get_entry_points()
        if self.kind == "file":
            return expand_user_path(self.target).is_file()
        return self.kind == "module" or (bool(self.target) and expand_user_path(self.target).exists())

    def validate(self) -> None:
        """Check, without running any agent's code, that the name denotes exactly one agent.

        Raises:
            FarkleError: If the name denotes no agent, or more than one.
        """
        if self.kind == "model" and self.text.endswith(".py"):
            raise FarkleError(f"specify which agent of the file to use, as in {self.text}:my_agent.")
        if not self.exists():
            if self.kind == "file":
                raise FarkleError(f"there is no file {self.target[:200]}. Check the path.")
            if Path(self.target).suffix or os.sep in self.target:
                raise FarkleError(f"there is no model or run at {self.target[:200]}. Check the path.")
            message = format_unknown_name("agent", self.target, get_entry_points())
            raise FarkleError(f"{message} Or pass a model, a run or file.py:name.")
        if self.kind == "registered" and len(candidates := get_entry_points()[self.target]) > 1:
            raise FarkleError(
                f"agent {self.text!r} is ambiguous: installed packages register it as "
                f"{' and '.join(candidate.value for candidate in candidates)}. Uninstall one of them."
            )
        if self.kind != "model" and _contains_model(Path(self.text)):
            hint = f"Use ./{self.text} for the path, or {BUILTIN_PREFIX}{self.text} for the registered agent."
            raise FarkleError(
                f"agent {self.text!r} is ambiguous: it is also the path of a model or run. "
                + ("Rename that path." if self.is_python else hint)
            )


def _contains_model(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(any(path.glob(pattern)) for pattern in _MODEL_PATTERNS))

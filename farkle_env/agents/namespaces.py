"""Private import state for a user's Python file, so that equally named modules of two agents stay separate."""

import ast
import contextlib
import importlib.abc
import importlib.util
import pkgutil
import site
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Self

MAIN_MODULE = "farkle_agent_file"
_ACTIVATION_LOCK = threading.RLock()


@dataclass(frozen=True)
class SourceSnapshot:
    """The source code of a Python file and of the sibling modules that it imports, transitively.

    Attributes:
        path: The absolute path of the file, which need not exist on the machine that loads the snapshot.
        sources: The contents by file name, in breadth-first order. Stored tournament fingerprints hash this order.
    """

    path: Path
    sources: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file at `path` and its siblings, without running them."""
        path = path.resolve()
        sources = {path.name: path.read_bytes()}
        pending = [path.name]
        for file_name in pending:
            for module_name in _find_imports(sources[file_name]):
                sibling = path.with_name(f"{module_name}.py")
                if sibling.name not in sources and sibling.is_file():
                    sources[sibling.name] = sibling.read_bytes()
                    pending.append(sibling.name)
        return cls(path, sources)


def _find_imports(source: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # reported when it is imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module


class ModuleNamespace(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """The modules and `sys.path` entries of one agent file, which are installed only inside `activate()`.

    The modules keep their plain names, so `importlib.import_module`, `pickle.load` and `torch.load` find them too.
    The file itself is the module `MAIN_MODULE`. Libraries are shared with the rest of the process, and so is a
    sibling that the process had already imported from the same file.
    """

    def __init__(self, snapshot: SourceSnapshot) -> None:
        directory = snapshot.path.parent
        self.snapshot = snapshot
        self._search_path = [str(directory)]
        self._modules: dict[str, ModuleType] = {}
        self._preloaded_names = set(sys.modules)
        self._is_active = False
        self._private_names = {MAIN_MODULE} | {
            name
            for name in _list_modules(directory) | {Path(file_name).stem for file_name in snapshot.sources}
            if not _is_shared(name, directory)
        }

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Install the private import state for the duration of the block. Activations on other threads block."""
        with _ACTIVATION_LOCK:
            if self._is_active:
                yield
                return
            host_path = sys.path[:]
            host_modules = {} if sys.modules.keys().isdisjoint(self._private_names) else self._pop_private_modules()
            sys.modules.update(self._modules)
            sys.path[:0] = self._search_path
            sys.meta_path.insert(0, self)
            module_count, path_count, self._is_active = len(sys.modules), len(sys.path), True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(self)
                if len(sys.path) != path_count:
                    self._capture_path_entries(host_path)
                sys.path[:] = host_path
                if len(sys.modules) == module_count:  # scanning sys.modules is slower than a typical `act` call
                    for name in self._modules:
                        sys.modules.pop(name, None)
                else:
                    self._modules = self._pop_private_modules()
                sys.modules.update(host_modules)

    def _pop_private_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._private_names]
        return {name: sys.modules.pop(name) for name in names}

    def _capture_path_entries(self, host_path: list[str]) -> None:
        """Make the entries that the agent added to `sys.path` private. A library's go into `host_path`."""
        for entry in [entry for entry in sys.path if entry not in host_path and entry not in self._search_path]:
            if any(map(Path(entry).is_relative_to, site.getsitepackages())):
                host_path.append(entry)
            else:
                self._search_path.insert(0, entry)
                self._private_names |= _list_modules(Path(entry)) - self._preloaded_names

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of a module in the snapshot, unless a package of the same name takes precedence."""
        if fullname not in self._private_names or (self.snapshot.path.parent / fullname / "__init__.py").exists():
            return None
        is_in_snapshot = Path(self.get_filename(fullname)).name in self.snapshot.sources
        return importlib.util.spec_from_loader(fullname, self) if is_in_snapshot else None

    def get_filename(self, fullname: str) -> str:
        """Return the module's original path, so that it finds data files relative to `__file__`."""
        return str(self.snapshot.path if fullname == MAIN_MODULE else self.snapshot.path.with_name(f"{fullname}.py"))

    def get_data(self, path: str) -> bytes:
        """Return the contents of a file, from the snapshot if it is there."""
        is_in_snapshot = Path(path).parent == self.snapshot.path.parent and Path(path).name in self.snapshot.sources
        return self.snapshot.sources[Path(path).name] if is_in_snapshot else Path(path).read_bytes()


def _list_modules(directory: Path) -> set[str]:
    """Return the top-level module names that `directory` provides when it is first on `sys.path`."""
    names = {module.name for module in pkgutil.iter_modules([str(directory)])}
    for name in {path.name for path in directory.glob("[!_]*/") if path.name.isidentifier()} - names:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:  # a regular module anywhere takes precedence over a namespace package
            names.add(name)
    return names


def _is_shared(name: str, directory: Path) -> bool:
    if (module := sys.modules.get(name)) is None:
        return False
    locations = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    is_same_file = any(location and Path(location).resolve().parent == directory for location in locations)
    return is_same_file or name in sys.stdlib_module_names or name == "__main__"

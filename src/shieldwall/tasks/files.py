"""Running a user's file as it is now, with the neighbours in its own folder as they are now."""

import builtins
import importlib.util
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from shieldwall.errors import InputError, file_errors

_appended: list[str] = []
# The text of each neighbour that the program had imported by itself, when it was first met.
_first_seen: dict[Path, bytes] = {}


def import_file(source: str) -> ModuleType:
    with file_errors("read", source):
        path = Path(source).resolve()
        if not path.is_file():
            raise InputError(f"There is no file {source!r}.")
    for name, module in list(sys.modules.items()):
        if _folder_of(module) is not None and not name.startswith("shieldwall_task_"):
            del sys.modules[name]
    # For processes that this one starts, and for imports that are no statements.
    sys.path[:] = [entry for entry in sys.path if entry not in _appended]
    _appended[:] = {str(path.parent)}.difference(sys.path)
    sys.path += _appended
    importlib.invalidate_caches()
    folder = _Folder(path.parent)
    spec = folder.spec(f"shieldwall_task_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with folder.searched():
        _Loader(spec.name, path, folder).exec_module(module)
    return module


class _Folder:
    """One load's own copies of the modules in a folder, which its `import` statements get."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.builtins = {**vars(builtins), "__import__": self._import}
        self._held: dict[str, bool] = {}
        self._modules: dict[str, ModuleType] = {}

    def spec(self, name: str, file: Path) -> ModuleSpec:
        inside = [str(file.parent)] if file.name == "__init__.py" else None
        spec = importlib.util.spec_from_file_location(
            name, file, loader=_Loader(name, file, self), submodule_search_locations=inside
        )
        assert spec is not None
        return spec

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        file = self._file(name) if self._holds(name.partition(".")[0]) else None
        return None if file is None else self.spec(name, file)

    @contextmanager
    def searched(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def _file(self, name: str) -> Path | None:
        stem = self.path.joinpath(*name.split("."))
        files = [file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
        return files[0] if files else stem / "__init__.py" if any(stem.glob("*.py")) else None

    def _holds(self, top: str) -> bool:
        if top not in self._held:
            reserved = top in ("", "shieldwall", "__main__") or top in sys.stdlib_module_names
            file = None if reserved else self._file(top)
            libraries = [*site.getsitepackages(), site.getusersitepackages()]
            self._held[top] = not (
                file is None or PathFinder.find_spec(top, libraries) or _is_shared(top, file)
            )
        return self._held[top]

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = ((globals or {}).get("__package__") or "" if level else name).partition(".")[0]
        module = sys.modules.get(top)
        mine = _folder_of(module) is self
        if not self._holds(top) or (mine and not hasattr(module, "__path__")):
            return builtins.__import__(name, globals, locals, fromlist, level)
        others = {} if mine else {key: sys.modules.pop(key) for key in _family(top, sys.modules)}
        sys.modules.update({key: self._modules[key] for key in _family(top, self._modules)})
        try:
            with self.searched():
                return builtins.__import__(name, globals, locals, fromlist, level)
        finally:
            if others and _folder_of(module) is None:  # the program's own module of that name
                for key in _family(top, sys.modules):
                    del sys.modules[key]
                sys.modules.update(others)

    def run(self, module: ModuleType, file: Path) -> None:
        self._modules[module.__name__] = module
        vars(module)["__builtins__"] = self.builtins
        # Stored bytecode is taken for current if the size and the second of the last edit agree.
        text = file.read_bytes() if file.exists() else b""
        try:
            exec(compile(text, str(file), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[module.__name__]
            raise


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, folder: _Folder) -> None:
        super().__init__(name, str(file))
        self.folder = folder

    def exec_module(self, module: ModuleType) -> None:
        self.folder.run(module, Path(self.path))


def _folder_of(module: Any) -> _Folder | None:
    loader = vars(module).get("__loader__") if type(module) is ModuleType else None
    return loader.folder if isinstance(loader, _Loader) else None


def _family(top: str, modules: dict[str, ModuleType]) -> list[str]:
    return [name for name in list(modules) if name.partition(".")[0] == top]


def _is_shared(top: str, file: Path) -> bool:
    """Whether the program has imported this very file itself, and it has not been edited since."""
    module = sys.modules.get(top)
    theirs = getattr(module, "__file__", None)
    if _folder_of(module) is not None or theirs is None or Path(theirs).resolve() != file:
        return False
    sources = sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]
    text = b"\0".join(source.read_bytes() for source in sources)
    return _first_seen.setdefault(file, text) == text

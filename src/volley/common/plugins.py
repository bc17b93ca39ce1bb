"""Loads the user's own code, named as `module:name` or `file.py:name`."""

import functools
import hashlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from volley.common import files
from volley.common.errors import InputError, unknown


class Source(NamedTuple):
    """A module's `__file__` stays the original's, so that it still finds the data beside it."""

    original: Path
    code: Path  # the file that is read: the original, or a run's copy


_AUTOGRAPH_PREFIX = "__autograph_generated_file"  # TensorFlow's temporary modules

# By module, for those that Python's own search would not find, or would find edited.
_SOURCES: dict[str, Source] = {}


def is_plugin(reference: str) -> bool:
    source, _, name = reference.rpartition(":")
    return bool(source) and name.isidentifier()


def anchor(reference: str) -> str:
    """Makes a file's path absolute, so that the reference means the same in any folder."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        return f"{files.typed_path(source)}:{name}"
    return reference


def short_name(name: str) -> str:
    return name.rpartition(":")[2] if is_plugin(name) else name


def load(reference: str) -> Callable[..., Any]:
    _modules_before_any()
    source, _, name = reference.rpartition(":")
    module_name = _make_findable(source)
    source = str(file_read(module_name, source))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"cannot load {source}:{name}: {type(error).__name__}: {error}") from error
    callables = [key for key, value in vars(module).items() if callable(value)]
    if name not in callables:
        path = getattr(module.__loader__, "path", source)
        raise unknown(f"callable in {path}:", name, callables)
    return getattr(module, name)


def import_from(sources: Mapping[str, Source]) -> None:
    """Has this process import modules from these files, and its children too, however started."""
    _SOURCES.update(sources)
    if sources and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    if sources and not any(entry is _PATH_ENTRY for entry in sys.path):
        sys.path.append(_PATH_ENTRY)


def imported_from() -> dict[str, Source]:
    """Gives what `import_from` takes."""
    return dict(_SOURCES)


def file_read(module: str, original: str) -> Path:
    return _SOURCES[module].code if module in _SOURCES else Path(original)


def describe_edits() -> Iterator[str]:
    for original, code in _SOURCES.values():
        if original != code and original.is_file() and _differ(original, code):
            yield f"{original} has changed since the launch, so its copy is read: {code}"


def user_modules() -> dict[str, str]:
    """Gives the file of each module that plug-ins have brought in and that is not installed."""
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    installed = [folder.resolve() for folder in (*map(Path, folders), Path(__file__).parents[1])]
    found = {}
    for name in sorted(set(sys.modules) - _modules_before_any()):
        origin = getattr(vars(sys.modules[name]).get("__spec__"), "origin", None) or ""
        is_source = origin.endswith(".py") and not name.startswith(_AUTOGRAPH_PREFIX)
        if is_source and not any(map(Path(origin).resolve().is_relative_to, installed)):
            found[name] = origin
    return found


@functools.cache
def _modules_before_any() -> frozenset[str]:
    return frozenset(sys.modules)


def _differ(original: Path, copy: Path) -> bool:
    try:
        return original.read_bytes() != copy.read_bytes()
    except OSError:  # as when a copy from another host has been cleared away
        return False


def _make_findable(source: str) -> str:
    """Gives the name under which a file or a module can now be imported."""
    folder, name = Path.cwd(), source
    if source.endswith(".py"):
        path = Path(source)
        folder, name = path.parent, "volley_plugin_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
        import_from({name: _SOURCES.get(name, Source(path, path))})
    # Last, so that the user's files never shadow an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return name


class _Loader(importlib.machinery.SourceFileLoader):
    def set_data(self, *_: Any, **__: Any) -> None:
        """Leaves no bytecode in the run's folder."""


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name in _SOURCES:
            original, code = _SOURCES[name]
            return importlib.util.spec_from_file_location(
                name,
                original,
                loader=_Loader(name, str(code)),
                submodule_search_locations=(
                    [str(original.parent)] if original.name == "__init__.py" else None
                ),
            )
        for module, (path, _code) in _SOURCES.items():
            if module.startswith(f"{name}."):  # a package that is only a folder
                depth = module.count(".") - name.count(".") - (path.name != "__init__.py")
                spec = importlib.machinery.ModuleSpec(name, None)
                spec.submodule_search_locations = [str(path.parents[depth])]
                return spec
        return None


class _PathEntry(str):
    """An entry of `sys.path` that names no folder, and takes the sources to a fresh interpreter.

    With `spawn` and `forkserver`, a child unpickles its parent's `sys.path` before it unpickles
    the function or class to run, which must be importable by then.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (_SOURCES,)


_PATH_ENTRY = _PathEntry("<volley plug-ins>")


def _inherit(sources: Mapping[str, Source]) -> str:
    import_from(sources)
    return _PATH_ENTRY

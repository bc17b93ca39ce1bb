"""A run keeps the user's code as it was at launch, and imports that from then on."""

import base64
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from volley.common import files, plugins, run_files
from volley.common.errors import check_format, parsing

FORMAT = 1

# By module: the path of its "original", and its code as "base64".
Sources = Mapping[str, Mapping[str, str]]


def read(originals: Mapping[str, str]) -> Sources:
    """Gives each module's code as this process imports it: from a copy, if it has one."""
    return {
        module: {
            "original": original,
            "base64": base64.b64encode(plugins.file_read(module, original).read_bytes()).decode(),
        }
        for module, original in originals.items()
    }


def write(run: Path, sources: Sources) -> None:
    """Copies what the run has no copy of, such as a hook that a resume adds."""
    kept = _originals(run)
    sources = {module: source for module, source in sources.items() if module not in kept}
    if not sources:
        return
    originals = kept | {module: each["original"] for module, each in sources.items()}
    for module, source in sources.items():
        copy = _copy(run, module, source["original"])
        copy.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(copy) as file:
            file.write(base64.b64decode(source["base64"]))
    files.write_json(run / run_files.PLUGIN_INDEX, {"format": FORMAT, "originals": originals})


@contextlib.contextmanager
def received(sources: Sources) -> Iterator[None]:
    """Uses modules that came from another host."""
    with contextlib.ExitStack() as stack:
        if sources:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="volley-")))
            write(folder, sources)
            use(folder)
        yield


def use(run: Path) -> None:
    """Has this process and its children import a run's copies."""
    plugins.import_from(
        {
            module: plugins.Source(Path(original), _copy(run, module, original))
            for module, original in _originals(run).items()
        }
    )


def imported_otherwise(run: Path) -> Iterator[str]:
    """Yields each original of which this process has imported other code than the run's copy."""
    for module, original in _originals(run).items():
        imported = getattr(getattr(sys.modules.get(module), "__loader__", None), "path", None)
        with contextlib.suppress(OSError):
            if (
                imported
                and Path(imported).read_bytes() != _copy(run, module, original).read_bytes()
            ):
                yield original


def _copy(run: Path, module: str, original: str | Path) -> Path:
    return run / run_files.PLUGINS / module / Path(original).name


def _originals(run: Path) -> dict[str, str]:
    path = run / run_files.PLUGIN_INDEX
    if not path.exists():
        return {}
    with parsing(path):
        index = json.loads(path.read_bytes())
        check_format(path, index["format"], FORMAT)
        return {module: os.fspath(original) for module, original in index["originals"].items()}

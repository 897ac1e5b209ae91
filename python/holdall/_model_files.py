"""A model in memory as a folder or as bytes, by way of its saved files."""

import contextlib
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import holdall.config
from holdall import _core

_config: Any = holdall.config


@contextlib.contextmanager
def _scratch_folder() -> Iterator[pathlib.Path]:
    with tempfile.TemporaryDirectory(prefix="holdall-model-", dir=_config.data.temp_dir or None) as name:
        yield pathlib.Path(name)


@contextlib.contextmanager
def saved(model: _core.Model) -> Iterator[pathlib.Path]:
    if model.ranks() > 1:
        raise ValueError("this model lies on several ranks; save it in a folder that all see, and use that")
    with _scratch_folder() as folder:
        model.save(folder)
        yield folder


def packed(model: _core.Model) -> dict[str, bytes]:
    with saved(model) as folder:
        return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@contextlib.contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[pathlib.Path]:
    """A loaded model keeps open what it still needs, so the folder can go."""
    with _scratch_folder() as folder:
        for name, content in files.items():
            (folder / pathlib.Path(name).name).write_bytes(content)
        yield folder

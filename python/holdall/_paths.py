"""Checks paths on their way to C++."""

import os

Path = str | os.PathLike[str]


def checked_path(path: object, name: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ValueError(f"{name} is not a usable path: {text!r}")
    return text

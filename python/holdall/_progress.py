"""A progress bar for training, in a terminal or a notebook."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any


def is_watched() -> bool:
    """Whether a person is likely to see a bar."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressBar:
    def __init__(self, bar: Any) -> None:
        self._bar = bar
        self._stage = ""

    def show(self, stage: str, share: float, rows: int) -> None:
        """`share` is negative if the stage's end is unknown."""
        if stage != self._stage:
            self._stage = stage
            self._bar.set_description_str(stage, refresh=False)
            self._bar.reset()
        self._bar.update(min(max(share, 0), 1) - self._bar.n)
        if share < 0:
            self._bar.set_description_str(f"{stage}, {rows:,} rows")

    def show_scores(self, valid: dict[str, Any]) -> None:
        scores = [
            f"{name} {its[name]:.4f}"
            for its in valid.get("labels", {"": valid}).values()
            for name in ("auc", "rmse", "ndcg")
            if its.get(name) is not None
        ]
        self._bar.set_postfix_str("valid " + " ".join(scores[:3]) if scores else "")


@contextlib.contextmanager
def progress_bar() -> Iterator[ProgressBar]:
    with warnings.catch_warnings():
        # A notebook without widgets gets a bar of text, which needs no warning.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1, bar_format=layout, leave=False, mininterval=0, miniters=0) as bar:
        yield ProgressBar(bar)

"""The trainer."""

import contextlib
import copy
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import holdall.config
from holdall import _core
from holdall._checks import Path, checked_path
from holdall._config import store
from holdall._config.typecheck import conform
from holdall._frames import Data, Joins, inputs_of, joins_of
from holdall._model import Model, folder_of
from holdall._overrides import Overrides, overrides_of, process_patch
from holdall._progress import is_watched, progress_bar
from holdall.distributed._group import group_for_training
from holdall.distributed._log import rank_prefix
from holdall.monitoring._monitor import Monitor, observer_of

_logger = logging.getLogger("holdall")
_config: Any = holdall.config


def train(
    data: Data,
    label: str | Sequence[str] | None = None,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    model: Literal["linear", "fm", "deepfm", "dlrm", "dcnv2", "two_tower", "sasrec"] | None = None,
    user: str | None = None,
    item: str | None = None,
    join: Joins | None = None,
    ignore: str | Iterable[str] = (),
    kind: Mapping[str, str] | None = None,
    weight: str | None = None,
    time: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    resume: bool = False,
    init_from: Path | Model | None = None,
    threads: int | None = None,
    device: str | None = None,
    config: Overrides = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    monitors: Iterable[Monitor] = (),
    group: Any = None,
    progress: bool | None = None,
) -> Model:
    """Trains a model, as `holdall train` does, and returns it as it was after its best epoch.

    Settings come from `holdall.config`, then `config`, then the other arguments; later ones win. Progress
    goes to the logger "holdall" at level INFO. Other threads run meanwhile, and Ctrl-C stops it.

    Args:
        data: Files, folders or patterns, or data frames of pandas, Polars or PyArrow, or dicts.
        label: The column to predict, or a rule such as "rating>=4". An obvious one is found without it.
            With a list of them, one model predicts them all.
        valid: Stops early on these files. The default is a tenth of `data`, which is held back.
        test: Scores the finished model on these files.
        model: The default is "deepfm". For a recommender it is "sasrec" with `time`, and else "two_tower".
        user: With `item`, the column of the users in a log of interactions. A recommender learns from it.
        item: The column of the items to recommend.
        join: A side file or frame, or a list of them, whose columns are added to each row by the column that
            both have. A pair `(data, key)` names that column. The model keeps them.
        ignore: Columns to leave out.
        kind: Overrides columns' kinds with "number", "category", "list", "vector" or "ignored".
        weight: The column with each row's weight.
        time: Holds back the latest rows by this column, not random ones. It also orders each user's items.
        epochs: The most passes over the data.
        seed: Decides everything random.
        out: Saves the model in this folder, which is checked before the work starts. Checkpoints go there
            meanwhile, also on Ctrl-C.
        resume: Goes on from the checkpoint in `out`, if there is one. If this run has finished there, it
            only loads the model.
        init_from: A model or its folder, to train further. Its settings become the defaults, and it is the
            result unless training makes it better. The folder may be missing if it is `out`.
        threads: How many threads to use.
        device: Where the tables lie: "cpu", "cuda", "opencl" or "xpu", perhaps with ":N", or "auto".
        config: Settings by dotted key, such as `{"model.dim": 32}`, or a config object or TOML file.
        on_epoch: Gets each epoch's entry of the history as it ends.
        monitors: From `holdall.monitoring`. They see the training steps. The `monitor.*` keys add others.
        group: The name of a column, such as the user, adds the AUC within its values to the scores. A process
            group's ranks train one sharded model, and all must call. That is by default the default group of
            `holdall.distributed`, if there is one and `distributed.backend` is not "local".
        progress: Whether to show a progress bar. By default a terminal or a notebook gets one.
    """
    named: dict[str, Any] = {"data.weight": weight, "data.time": time, "model.kind": model}
    named |= {"data.user": user, "data.item": item} | _label_settings(label)
    if isinstance(group, str):
        named["data.group"], group = group, None
    given: dict[str, Any] = named | {
        "train.epochs": epochs,
        "train.seed": seed,
        "threads": threads,
        "device": device,
    }
    overrides = overrides_of(config)
    if isinstance(label, str) and isinstance(config, Mapping) and "data.more_labels" in config:
        del given["data.more_labels"]
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    if "data.more_labels" in given:
        kept = [given["data.label"], *given["data.more_labels"], *ignored]
        _check_none_is_lost(overrides.get("data.more_labels", _config.data.more_labels), kept)
    overrides |= {key: value for key, value in given.items() if value is not None}
    settings = copy.copy(_config)
    settings.update(overrides)
    _add_column_settings(settings, ignored, kind or {})
    files = _core.TrainFiles()
    files.out = None if out is None else checked_path(out, "out")
    files.resumes = bool(resume)
    ranks = group_for_training(group, settings.distributed.get_config_copy())
    if on_epoch is not None and not callable(on_epoch):
        raise TypeError(f"on_epoch must be callable, not {on_epoch!r:.80}")

    shows_bar = ranks.rank() == 0 and (
        is_watched() if progress is None else conform(progress, bool, "progress")
    )
    bar = None

    def report_epoch(text: str) -> None:
        epoch = json.loads(text)
        if ranks.rank() == 0:
            scores = epoch["epoch"], epoch["train_loss"], epoch.get("valid")
            _logger.info("%sepoch %s: train loss %s, valid %s", rank_prefix(), *scores)
        if bar is not None:
            bar.show_scores(epoch.get("valid", {}))
        if on_epoch is not None:
            on_epoch(epoch)

    kept = [monitors] if isinstance(monitors, Monitor) else list(monitors)
    observers = [observer_of(monitor) for monitor in kept]
    with (
        process_patch(overrides),
        folder_of(init_from, "init_from") as start,
        contextlib.ExitStack() as stack,
    ):
        files.init_from = start
        _inherit_settings(settings, overrides, files)
        bar = stack.enter_context(progress_bar()) if shows_bar else None
        inputs = _core.TrainingInputs(
            inputs_of(data, "data"),
            [] if valid is None else inputs_of(valid, "valid"),
            [] if test is None else inputs_of(test, "test"),
            joins_of(join),
        )
        return Model(
            _core.train(
                files,
                inputs,
                settings.get_config_copy(),
                report_epoch,
                bar.show if bar else None,
                observers,
                ranks,
            )
        )


def _label_settings(label: Any) -> dict[str, Any]:
    if label is None:
        return {}
    labels = list(label) if isinstance(label, list | tuple) else [label]
    if not labels:
        raise ValueError("label is an empty list; give at least one, or None for the obvious one")
    return {"data.label": labels[0], "data.more_labels": labels[1:]}


def _check_none_is_lost(configured: Iterable[str], kept: list[str]) -> None:
    for name in configured:
        if name not in kept:
            raise ValueError(
                f"label leaves out {name!r}, which data.more_labels has, so it would become a feature; "
                "add it to label or ignore"
            )


def _inherit_settings(settings: Any, overrides: Mapping[str, Any], files: _core.TrainFiles) -> None:
    for key, value in _core.inherited_settings(files, settings.data.user, settings.data.item).items():
        is_given = key in overrides or store.find(settings, key).value != store.default_of(settings, key)
        if not is_given and _config.get_origin(key) == "default":
            settings.update({key: value})


def _add_column_settings(settings: Any, ignore: list[str], kinds: Mapping[str, str]) -> None:
    if not isinstance(kinds, Mapping):
        raise TypeError(f"kind must map columns to kinds, not {kinds!r:.80}")
    for name in kinds.keys() & ignore:
        raise ValueError(f"the column {name!r} is in both ignore and kind")
    settings.data.ignore = [name for name in settings.data.ignore + ignore if name not in kinds]
    settings.columns = settings.columns + [{"name": name, "kind": kind} for name, kind in kinds.items()]

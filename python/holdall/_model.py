"""The trainer and its models."""

import contextlib
import copy
import functools
import json
import logging
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import holdall.config
from holdall import _core, _model_files
from holdall._checks import Path, checked_path
from holdall._config import store
from holdall._config.mixin import ConfigMixin
from holdall._config.typecheck import conform
from holdall._frames import Data, Joins, Row, inputs_of, is_sequence, joins_of
from holdall._lists import (
    DEFAULT_LENGTH,
    Ids,
    Lists,
    checked_length,
    ids_or_inputs,
    items_or_inputs,
    lists_of,
    texts_of,
)
from holdall._progress import is_watched, progress_bar
from holdall._row_formats import RowFormat
from holdall._settings import PROCESS_KEYS
from holdall._values import describe
from holdall.distributed._group import group_for_tables, group_for_training
from holdall.distributed._log import rank_prefix
from holdall.monitoring._monitor import Monitor, observer_of

Overrides = Mapping[str, Any] | ConfigMixin | Path | None

_logger = logging.getLogger("holdall")
_config: Any = holdall.config


class Vectors(NamedTuple):
    """The values of one table of a model, without the row that rare and unseen ones share."""

    #: As text. A bin of numbers goes by its lowest value. An id is None if no run recorded its text.
    ids: list[str | None]
    #: `[ids, dim]`.
    vectors: NDArray[np.float32]
    #: `[ids]`, or with several labels `[ids, labels]`. None for a model without a linear part.
    linear_weights: NDArray[np.float32] | None


class Model:
    """A trained model with its schema and vocabularies. It comes from `train` or `load`.

    If it lies on several ranks, all of them make the same calls with the same arguments.
    """

    def __init__(self, core: _core.Model) -> None:
        if not isinstance(core, _core.Model):
            raise TypeError("a Model comes from holdall.train or holdall.load")
        self._core = core
        self._holds_lists = core.holds_lists()
        # Nearly every field of libFM has one cell in a row, so several of them are a column.
        is_sparse = json.loads(core.schema())["format"] != "delimited"
        self._lists_in_dicts = dict.fromkeys(self._holds_lists, False) if is_sparse else self._holds_lists
        self._labels: list[str] = json.loads(core.labels())
        self._last_recommender: tuple[Any, _core.Recommender] | None = None

    def predict(
        self, data: Data, *, shared: Row | None = None, config: Overrides = None
    ) -> NDArray[np.float32]:
        """One number for each row, in order: a probability, or for a regression the label itself.

        `data` is files, frames, a list of dicts, or one dict: of one row's values, or of columns. Among
        columns, a single value is in every row. `shared` has the cells that all rows have in common, such as
        the user. With several `labels`, the result has a column for each.

        Files are read as in training, except for the `read.*` keys changed in `holdall.config` or `config`.
        """
        return self._by_label(self._run(self._core.predict, data, config, shared))

    def recommend(
        self,
        users: Ids | Data | None = None,
        k: int = DEFAULT_LENGTH,
        *,
        history: Ids | Data | None = None,
        candidates: Ids | Data | None = None,
        exclude: Ids = (),
        keep_seen: bool = False,
        ranker: "Model | Path | None" = None,
        config: Overrides = None,
    ) -> Lists:
        """A recommender's best items, as the columns `user`, `rank`, `item` and `score`. Ids come as text.

        A user without any history gets the popular items, and a warning in the log says so.

        Args:
            users: An id, several ids, or a frame or `pathlib.Path` with the column of users. The default is
                all users, or with a list of items as `history` one new user.
            k: The length of each list.
            history: What was taken since training: one user's items with the oldest first, or a file or frame
                in the form of the training data. They count as seen, and shape the lists.
            candidates: Lists have no other items. Give ids, or a file or frame with the column of items. If
                that has the column of users too, each has its own.
            exclude: Items that no list may have.
            keep_seen: Whether a list may have items that its user has seen.
            ranker: A click model or its folder, which reorders the best `search.shortlist` items.
            config: The `search.*` and `read.*` keys, as for `predict`.
        """
        request = _core.ListRequest()
        user_ids, user_inputs = ids_or_inputs(users, "users")
        items, history_inputs = items_or_inputs(history, "history")
        request.candidates, candidate_inputs = items_or_inputs(candidates, "candidates")
        request.users = user_ids or ([""] if users is None and items is not None else [])
        request.history = items or []
        request.exclude = texts_of(exclude, "exclude")
        request.k = checked_length(k)
        request.keep_seen = conform(keep_seen, bool, "keep_seen")
        with self._recommender(config, ranker) as (lists, settings):
            if user_ids == []:
                return lists_of("user", "item")
            return lists_of(
                "user",
                "item",
                lists.recommend(request, user_inputs, history_inputs, candidate_inputs, settings),
            )

    def similar(
        self, items: Ids | None = None, k: int = DEFAULT_LENGTH, *, config: Overrides = None
    ) -> Lists:
        """The neighbours of these items or of all, as the columns `item`, `rank`, `neighbour` and `score`."""
        ids = None if items is None else texts_of(items, "items")
        with self._recommender(config) as (lists, _):
            if ids == []:
                return lists_of("item", "neighbour")
            return lists_of("item", "neighbour", lists.similar(ids or [], checked_length(k)))

    def evaluate(
        self,
        data: Data,
        *,
        group: str | None = None,
        importance: bool = False,
        k: int | None = None,
        history: Data | None = None,
        config: Overrides = None,
    ) -> dict[str, Any]:
        """`rows`, with `auc` and `logloss` or for a regression `rmse`. `auc` is None for a single class.

        `group` names a column, such as the user, and adds `group_auc`. `importance` adds how much the loss
        rises when each column is shuffled. With several labels, each has its own scores under `labels`.

        A recommender gives `users`, `k`, `recall`, `ndcg`, `hit_rate` and `coverage` for its lists of `k`,
        and the popular items' scores under `popular`. `history` is what came between training and `data`.
        """
        if group == "":
            raise ValueError("group must be the name of a column")
        extras = (
            conform("" if group is None else group, str, "group"),
            conform(importance, bool, "importance"),
        )
        if not self._core.is_recommender() and k is None and history is None:
            score = functools.partial(self._core.evaluate, group=extras[0], importance=extras[1])
            return dict(json.loads(self._run(score, data, config)))
        if self._core.is_recommender() and any(extras):
            raise ValueError("group and importance are for a model that predicts a label, not a recommender")
        length = checked_length(DEFAULT_LENGTH if k is None else k)
        added = [] if history is None else inputs_of(history, "history")
        with self._recommender(config) as (lists, settings):
            return dict(json.loads(lists.evaluate(inputs_of(data, "data"), length, added, settings)))

    def save(self, folder: Path) -> None:
        """Writes the model whole or not at all. It replaces an earlier one, and all other files stay."""
        self._core.save(checked_path(folder, "folder"))

    def export(self, folder: Path, precision: RowFormat | None = None, *, ids: bool = True) -> None:
        """Saves only what predicting needs, as `holdall export` does. It replaces only an earlier export.

        Args:
            folder: `load` maps the result's tables. It cannot be trained further.
            precision: How rows are stored. The default is the model's.
            ids: Whether to keep the text of the ids, which only `vectors` needs.
        """
        chosen = None if precision is None else conform(precision, RowFormat, "precision")
        self._core.export(checked_path(folder, "folder"), chosen, conform(ids, bool, "ids"))

    def vectors(self, table: str) -> Vectors:
        """The ids and embeddings of a table, or of a column's table, as for a nearest-neighbour index."""
        ids, dim, vectors, linear = self._core.vectors(conform(table, str, "table"))
        weights = self._by_label(linear)
        return Vectors(ids, np.asarray(vectors).reshape(len(ids), dim), weights if len(weights) else None)

    @property
    def report(self) -> dict[str, Any]:
        """How training went: `train`, `valid`, `test` and the `history` of the epochs."""
        return dict(json.loads(self._core.report()))

    @property
    def labels(self) -> list[str]:
        """What it predicts, in the order of `predict`'s columns."""
        return list(self._labels)

    @property
    def columns(self) -> dict[str, str]:
        """Each column's kind: "label", "number", "category", "list", "vector" or "ignored"."""
        return {column["name"]: column["kind"] for column in json.loads(self._core.schema())["columns"]}

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that it was trained with, by dotted key."""
        return self._core.settings()

    def _by_label(self, values: Any) -> NDArray[np.float32]:
        return np.asarray(values).reshape((-1, len(self._labels)) if len(self._labels) > 1 else -1)

    def _run(
        self, method: Callable[..., Any], data: Data, config: Overrides, shared: Row | None = None
    ) -> Any:
        if shared is not None and not isinstance(shared, Mapping):
            raise TypeError(f"shared must map columns to their cells, not {shared!r:.80}")
        for name, value in (shared or {}).items():
            if is_sequence(value) and not self._holds_lists.get(name, True):
                raise ValueError(f"shared[{name!r}] must be a single value, as that column holds no lists")
        overrides = _overrides(config)
        settings = _read_settings(config, overrides)
        with _process_patch(overrides):
            inputs = inputs_of(data, "data", self._lists_in_dicts)
            for its in inputs if shared else ():
                its.share(dict(shared or {}), describe)
            return method(inputs, settings)

    @contextlib.contextmanager
    def _recommender(
        self, config: Overrides, ranker: "Model | Path | None" = None
    ) -> Iterator[tuple[_core.Recommender, dict[str, Any]]]:
        """It holds all items' vectors and perhaps an index, so the last one is kept."""
        if ranker is not None and not isinstance(ranker, Model):
            ranker = load(checked_path(ranker, "ranker"), optimizer_state=False)
        overrides = _overrides(config)
        # The engine checks these when they change, which saves more time than a search takes.
        search = _config.search.get_config_copy()
        for key in [key for key in overrides if str(key).startswith("search.")]:
            search[key.removeprefix("search.")] = overrides.pop(key)
        settings = _read_settings(config, overrides)
        with _process_patch(overrides):
            last = self._last_recommender
            if last is None or last[0] != (search, ranker):
                last = (
                    (search, ranker),
                    _core.Recommender(self._core, search, ranker._core if ranker else None),
                )
                self._last_recommender = last
            yield last[1], settings

    def __repr__(self) -> str:
        report = self.report
        return (
            f"<holdall.Model {self.settings['model.kind']}, {report['train']}, valid: {report.get('valid')}>"
        )

    def __reduce__(self) -> Any:
        """Its state is the files that `save` writes, so a pickle opens wherever that folder would."""
        return Model._from_files, (_model_files.packed(self._core),)

    def __deepcopy__(self, memo: Any) -> "Model":
        """It never changes."""
        return self

    @classmethod
    def _from_files(cls, files: Mapping[str, bytes]) -> "Model":
        with _model_files.unpacked(files) as folder:
            return load(folder)


@contextlib.contextmanager
def _folder_of(model: Model | Path | None, name: str) -> Iterator[Any]:
    if not isinstance(model, Model):
        yield None if model is None else checked_path(model, name)
        return
    with _model_files.saved(model._core) as folder:
        yield folder


def load(
    folder: Path | Model,
    *,
    group: Any = None,
    optimizer_state: bool = True,
    device: str | None = None,
    join: Joins | None = None,
) -> Model:
    """Opens a model that was saved, on any number of ranks, or exported.

    Args:
        folder: The model's folder, or a `Model` to load anew with these options.
        group: Spreads the tables over these ranks, as `holdall.config.sharding` says. All of them must call.
        optimizer_state: Predicting does not need it. A model that is loaded without it is saved without it.
        device: Where its tables go, whichever device trained them. The default is `holdall.config.device`.
        join: Side files, as for `train`. Each replaces the model's own with the same key.
    """
    ranks = _core.ProcessGroup() if group is None else group_for_tables(group)._core
    sharding = {} if group is None else _config.sharding.get_config_copy()
    place = _config.device if device is None else str(device)
    with _folder_of(
        folder if isinstance(folder, Model) else checked_path(folder, "folder"), "folder"
    ) as path:
        return Model(
            _core.Model.load(
                path, ranks, sharding, bool(optimizer_state), _config.data.temp_dir, place, joins_of(join)
            )
        )


def report(folder: Path | Model, out: Path | None = None) -> pathlib.Path:
    """Writes the page of `holdall report` about a model or its folder, and returns the page's path.

    Without `out`, that is `report.html` in the folder, or for a `Model` in the working directory. It replaces
    no file but an earlier report.
    """
    if out is None and not isinstance(folder, Model):
        return _core.write_report(checked_path(folder, "folder"))
    model = folder if isinstance(folder, Model) else load(folder, optimizer_state=False)
    path = checked_path("report.html" if out is None else out, "out")
    model._core.write_report(path)
    return pathlib.Path(os.fsdecode(path))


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
    overrides = _overrides(config)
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
        _process_patch(overrides),
        _folder_of(init_from, "init_from") as start,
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


def _overrides(config: Overrides) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    if isinstance(config, ConfigMixin):
        return config.get_config_copy()
    # As for the command, the environment is stronger than a file.
    values = _core.read_settings(checked_path(config, "config"))
    return {
        key: value for key, value in values.items() if not _config.get_origin(key).startswith("environment")
    }


def _process_patch(overrides: Mapping[str, Any]) -> Any:
    changes = {key: value for key, value in overrides.items() if key in PROCESS_KEYS}
    return _config.patch(changes) if changes else contextlib.nullcontext()


@functools.cache
def _default_setting(key: str) -> Any:
    """Working one out takes longer than predicting a row."""
    return store.default_of(_config, key)


def _read_settings(config: Overrides, overrides: Mapping[str, Any]) -> dict[str, Any]:
    source: Any = config if isinstance(config, ConfigMixin) else _config
    # Loading a saved config sets every key, so only a value that differs shows a wish.
    default_of = _default_setting if source is _config else functools.partial(store.default_of, source)
    values = {
        key: slot.value for key, slot in store.leaves(source.read, "read.") if slot.value != default_of(key)
    }
    for slot, value in store.check_all(_config, overrides):
        if slot.owner is _config.read and source is not config:
            values[f"read.{slot.name}"] = value
        # A file may also hold the settings for training.
        elif isinstance(config, Mapping) and not (slot.owner is _config and slot.name in PROCESS_KEYS):
            raise ValueError(f"{store.name_of(slot.owner)}.{slot.name} has no effect on a trained model")
    return values

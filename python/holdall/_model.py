"""Trained models."""

import contextlib
import functools
import json
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import holdall.config
from holdall import _core, _model_files
from holdall._checks import Path, checked_path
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
from holdall._overrides import Overrides, overrides_of, process_patch, read_settings_of
from holdall._row_formats import RowFormat
from holdall._values import describe
from holdall.distributed._group import group_for_tables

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
        with contextlib.ExitStack() as stack:
            try:
                self._check_shared(shared)
                overrides = overrides_of(config)
                settings = read_settings_of(config, overrides)
                stack.enter_context(process_patch(overrides))
                inputs = inputs_of(data, "data", self._lists_in_dicts)
                for its in inputs if shared else ():
                    its.share(dict(shared or {}), describe)
            except Exception as error:
                # Otherwise the other ranks' call would pair up with this one's next.
                self._core.refuse(ascii(error))
                raise
            return method(inputs, settings)

    def _check_shared(self, shared: Row | None) -> None:
        if shared is not None and not isinstance(shared, Mapping):
            raise TypeError(f"shared must map columns to their cells, not {shared!r:.80}")
        for name, value in (shared or {}).items():
            if is_sequence(value) and not self._holds_lists.get(name, True):
                raise ValueError(f"shared[{name!r}] must be a single value, as that column holds no lists")

    @contextlib.contextmanager
    def _recommender(
        self, config: Overrides, ranker: "Model | Path | None" = None
    ) -> Iterator[tuple[_core.Recommender, dict[str, Any]]]:
        """It holds all items' vectors and perhaps an index, so the last one is kept."""
        if ranker is not None and not isinstance(ranker, Model):
            ranker = load(checked_path(ranker, "ranker"), optimizer_state=False)
        overrides = overrides_of(config)
        # The engine checks these when they change, which saves more time than a search takes.
        search = _config.search.get_config_copy()
        for key in [key for key in overrides if str(key).startswith("search.")]:
            search[key.removeprefix("search.")] = overrides.pop(key)
        settings = read_settings_of(config, overrides)
        with process_patch(overrides):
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
def folder_of(model: Model | Path | None, name: str) -> Iterator[Any]:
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
    with folder_of(folder if isinstance(folder, Model) else checked_path(folder, "folder"), "folder") as path:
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

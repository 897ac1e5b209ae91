"""Compares the quality and the time of Holdall, CatBoost and LightGBM, all at their defaults and in turns.

Each gets the same frames, stops early on the validation rows, and is scored on the test rows.
"""

import argparse
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import holdall

SPLITS = ("train", "valid", "test")
PATIENCE = 50
RESAMPLES = 200


@dataclass
class DataSet:
    #: Train, valid and test, with the sides joined. Their categories are text.
    frames: list[Any]
    label: str
    #: The arguments of `holdall.train`, and the rows to predict.
    arguments: dict[str, Any]
    test: Any


def from_files(paths: list[Any], frames: list[Any], label: str, /, **arguments: Any) -> DataSet:
    return DataSet(frames, label, {"data": paths[0], "valid": paths[1], **arguments}, paths[2])


def as_text(frame: Any, numbers: list[str]) -> Any:
    return frame.fillna({name: "" for name in frame if name not in numbers}).astype(
        dict.fromkeys(numbers, float)
    )


def criteo(folder: Path) -> DataSet:
    paths = [folder / f"criteo/{split}.tsv.gz" for split in SPLITS]
    numbers = ["label", *(f"I{number}" for number in range(1, 14))]
    return from_files(
        paths, [as_text(pd.read_csv(path, sep="\t", dtype=str), numbers) for path in paths], "label"
    )


def movielens(folder: Path) -> DataSet:
    paths = [folder / f"movielens-100k/{split}.csv" for split in SPLITS]
    frames = [as_text(pd.read_csv(path, dtype=str), ["label", "age", "year"]) for path in paths]
    return from_files(paths, frames, "label")


def frappe(folder: Path) -> DataSet:
    paths = [folder / "frappe" / name for name in ("train-rebuilt.libfm.gz", "valid.libfm", "test.libfm")]
    frames = [pd.read_csv(path, sep=" ", header=None, dtype=str).add_prefix("f") for path in paths]
    return from_files(
        paths, [frame.assign(f0=(frame.f0 == "1").astype(float)) for frame in frames], "f0", label="label"
    )


def avazu(folder: Path) -> DataSet:
    rows = (
        pd.read_csv(folder / "avazu/random-10k.csv", dtype=str)
        .drop(columns="id")
        .sort_values("hour", kind="stable")
    )
    texts = [
        rows[first:end].reset_index(drop=True) for first, end in ((0, 8000), (8000, 9000), (9000, 10000))
    ]
    return from_files(texts, [as_text(frame, ["click", "hour"]) for frame in texts], "click")


def kuairand(folder: Path) -> DataSet:
    paths = [folder / f"kuairand/{split}.csv.gz" for split in SPLITS]
    sides = [folder / f"kuairand/{name}.csv.gz" for name in ("users", "videos")]
    users, videos = (pd.read_csv(path, dtype=str) for path in sides)
    others = ["is_click", "is_like"]
    numbers = ["long_view", "time_ms", "duration_ms", "follow_user_num", "fans_user_num", "friend_user_num"]
    numbers += ["register_days", "video_duration", "server_width", "server_height"]
    frames = [
        pd.read_csv(path, dtype=str).merge(users, how="left").merge(videos, how="left") for path in paths
    ]
    # Trees cannot take the list of videos that a user has watched.
    frames = [as_text(frame.drop(columns=[*others, "watched"]), numbers) for frame in frames]
    return from_files(paths, frames, "long_view", join=sides, ignore=others)


def categories_of(frame: Any) -> list[str]:
    return list(frame.select_dtypes(exclude="number"))


def run_holdall(data: DataSet, seed: int, threads: int) -> Any:
    arguments: dict[str, Any] = {"label": data.label} | data.arguments
    model = holdall.train(**arguments, seed=seed, threads=threads, progress=False)
    return model.predict(data.test)


def run_catboost(data: DataSet, seed: int, threads: int) -> Any:
    train, valid, test = (
        catboost.Pool(frame.drop(columns=data.label), frame[data.label], cat_features=categories_of(frame))
        for frame in data.frames
    )
    model = catboost.CatBoostClassifier(random_seed=seed, thread_count=threads, allow_writing_files=False)
    return model.fit(train, eval_set=valid, early_stopping_rounds=PATIENCE, verbose=False).predict_proba(
        test
    )[:, 1]


def run_lightgbm(data: DataSet, seed: int, threads: int) -> Any:
    categories = dict.fromkeys(categories_of(data.frames[0]), "category")
    train, valid, test = (frame.drop(columns=data.label).astype(categories) for frame in data.frames)
    rows = lightgbm.Dataset(train, data.frames[0][data.label])
    model = lightgbm.train(
        {"objective": "binary", "seed": seed, "num_threads": threads, "verbose": -1},
        rows,
        num_boost_round=1000,
        valid_sets=[rows.create_valid(valid, data.frames[1][data.label])],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return model.predict(test)


DATA_SETS = {its.__name__: its for its in (criteo, movielens, frappe, kuairand, avazu)}
CONTENDERS: dict[str, Callable[[DataSet, int, int], Any]] = {
    "Holdall": run_holdall,
    "CatBoost": run_catboost,
    "LightGBM": run_lightgbm,
}


def resampled_aucs(labels: Any, runs: list[Any]) -> Any:
    """The mean AUC on each resample of the test rows and the seeds. All contenders get the same rows."""
    of_rows, of_seeds = np.random.default_rng(0), np.random.default_rng(1)
    is_positive = labels == 1
    ranks = [np.unique(run, return_inverse=True)[1] for run in runs]

    def auc(rank: Any, weights: Any) -> float:
        positives, negatives = (np.bincount(rank, weights * side) for side in (is_positive, ~is_positive))
        return float(positives @ (negatives.cumsum() - negatives / 2) / positives.sum() / negatives.sum())

    means = []
    for _ in range(RESAMPLES):
        weights = of_rows.poisson(size=len(labels))
        means.append(
            np.mean([auc(ranks[seed], weights) for seed in of_seeds.integers(len(runs), size=len(runs))])
        )
    return np.array(means)


def compare(name: str, data: DataSet, seeds: dict[str, int], threads: int) -> None:
    predictions: dict[str, list[Any]] = {contender: [] for contender in CONTENDERS}
    seconds = dict.fromkeys(CONTENDERS, 0.0)
    for seed in range(max(seeds.values())):
        for contender, run in CONTENDERS.items():
            if seed < seeds[contender]:
                start = time.perf_counter()
                predictions[contender].append(run(data, seed, threads))
                seconds[contender] += (time.perf_counter() - start) / seeds[contender]
    labels = data.frames[2][data.label].to_numpy()
    aucs = {key: [roc_auc_score(labels, run) for run in runs] for key, runs in predictions.items() if runs}
    own = resampled_aucs(labels, predictions["Holdall"])
    for contender, its in aucs.items():
        line = f"{name:10} {contender:9} {seconds[contender]:6.1f} s, "
        line += f"AUC {np.mean(its):.4f} ({min(its):.4f} to {max(its):.4f})"
        if contender != "Holdall":
            error = np.std(own - resampled_aucs(labels, predictions[contender]))
            line += f"; Holdall's lead {np.mean(aucs['Holdall']) - np.mean(its):+.4f} ± {error:.4f}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder for each data set, as docs/quality.md says")
    parser.add_argument("--only", choices=DATA_SETS, action="append")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--catboost-seeds", type=int, help="fewer, as each takes minutes")
    parser.add_argument("--threads", type=int, default=holdall.get_num_threads())
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = dict.fromkeys(CONTENDERS, options.seeds)
    if options.catboost_seeds is not None:
        seeds["CatBoost"] = options.catboost_seeds
    for name in options.only or DATA_SETS:
        compare(name, DATA_SETS[name](options.folder), seeds, options.threads)


if __name__ == "__main__":
    main()

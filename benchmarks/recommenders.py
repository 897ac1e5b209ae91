"""Times recommenders beside implicit and Faiss, in turns and on the same threads."""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
import scipy.sparse
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import holdall
from benchmarks.ranks.__main__ import run

LENGTH = 20
COLUMNS: dict[str, Any] = {"user": "user_id", "item": "item_id"}


def in_turns(title: str, contenders: Mapping[str, Callable[[], Any]], turns: int) -> dict[str, Any]:
    """Prints each one's median time, and returns its last result."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(turns):
        for name, contender in contenders.items():
            start = time.perf_counter()
            results[name] = contender()
            seconds[name].append(time.perf_counter() - start)
    print(
        title,
        *(f"{name} {statistics.median(its):.2f} s" for name, its in seconds.items()),
        sep="  ",
        flush=True,
    )
    return results


def print_quality(name: str, lists: np.ndarray, wanted: Any) -> None:
    hits = wanted[np.arange(len(lists))[:, None], lists].toarray() > 0
    counts = np.diff(wanted.indptr)
    discounts = 1 / np.log2(np.arange(LENGTH) + 2)
    ideal = discounts.cumsum()[np.minimum(counts, LENGTH) - 1]
    recall, ndcg = np.mean(hits.sum(1) / counts), np.mean(hits @ discounts / ideal)
    print(f"{name}: recall@20 {recall:.4f}, NDCG@20 {ndcg:.4f}")


def gowalla(options: argparse.Namespace) -> None:
    log, later = (pd.read_csv(options.gowalla / f"{name}.csv.gz") for name in ("train", "test"))
    shape = log.max().to_numpy() + 1
    seen, wanted = (
        scipy.sparse.csr_matrix((np.ones(len(its), np.float32), (its.user_id, its.item_id)), shape)
        for its in (log, later)
    )

    def fit_als() -> Any:
        # It has threads of its own, with which those of BLAS would compete.
        with threadpool_limits(1, "blas"):
            als = AlternatingLeastSquares(
                256, 30, 20, iterations=12, num_threads=options.threads, random_state=0
            )
            als.fit(seen, show_progress=False)
        return als

    fits = {"Holdall": lambda: holdall.train(log, **COLUMNS), "implicit": fit_als}
    model, als = in_turns("training", fits, options.turns).values()
    users = np.arange(shape[0])

    def als_lists(blas_threads: int) -> Any:
        with threadpool_limits(blas_threads, "blas"):
            return als.recommend(users, seen, LENGTH)[0]

    flat = faiss.IndexFlatIP(256)
    flat.add(als.item_factors)
    index = holdall.retrieval.SearchIndex(als.item_factors)
    searches = {
        "Holdall's recommend": lambda: model.recommend(k=LENGTH),
        "implicit": lambda: als_lists(1),
        "implicit with BLAS's threads": lambda: als_lists(options.threads),
        "Holdall's bare search": lambda: index.search(als.user_factors, LENGTH),
        "Faiss's bare search": lambda: flat.search(als.user_factors, LENGTH),
    }
    lists = in_turns("top 20 for all users", searches, options.turns)
    print_quality("Holdall", np.array(lists["Holdall's recommend"]["item"], int).reshape(-1, LENGTH), wanted)
    print_quality("implicit", lists["implicit"], wanted)


def scaling(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (1_000_000, 10_000_000):
            run(
                options.holdall,
                "generate",
                "--plays",
                "--rows",
                rows,
                "--out",
                log := Path(folder) / "plays.csv",
            )
            for kind in ("two_tower", "sasrec"):
                model = holdall.train(
                    log, **COLUMNS, time="time", model=kind, epochs=1, config={"data.holdout": 0}
                )
                print(
                    f"{rows:>10,} rows  {kind:9}  an epoch {model.report['history'][0]['seconds']:.1f} s",
                    flush=True,
                )


def made_up_log(items: int) -> pd.DataFrame:
    """Each user keeps to a neighbourhood in a cube of items, so that the vectors form no separate clumps."""
    rng, side = np.random.default_rng(0), round(items ** (1 / 3))
    homes = rng.integers(side, size=(items // 4, 1, 3))
    places = (homes + rng.normal(0, 2, (len(homes), 24, 3)).round().astype(int)) % side
    return pd.DataFrame(
        {"user_id": np.arange(len(homes)).repeat(24), "item_id": (places @ [side**2, side, 1]).ravel()}
    )


def latency(options: argparse.Namespace) -> None:
    model = holdall.train(
        made_up_log(options.items), **COLUMNS, epochs=1, config={"model.dim": 64, "data.holdout": 0}
    )
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder)
        models = {"exact": model, "approximate": holdall.load(folder)}
        items = model.vectors("item_id").vectors
        flat = faiss.IndexFlatIP(items.shape[1])
        flat.add(items)
        requests: dict[str, Callable[[int], Any]] = {
            "exact": lambda user: model.recommend(user, config={"search.method": "exact"})["item"],
            "approximate": lambda user: models["approximate"].recommend(
                user, config={"search.method": "approximate"}
            )["item"],
            "Faiss's exact": lambda user: flat.search(items[user : user + 1], 10),
        }
        in_turns(
            f"the first request, for {len(items):,} items",
            {name: lambda its=its: its(0) for name, its in requests.items()},
            1,
        )
        seconds: dict[str, list[float]] = {name: [] for name in requests}
        found = []
        for user in np.random.default_rng(1).integers(options.items // 4, size=1000):
            lists = {}
            for name, request in requests.items():
                start = time.perf_counter()
                lists[name] = request(user)
                seconds[name].append(time.perf_counter() - start)
            found.append(len(set(lists["exact"]) & set(lists["approximate"])) / 10)
    for name, its in seconds.items():
        median, slow = 1000 * np.percentile(its, [50, 99])
        print(f"one request, {name}: median {median:.2f} ms, 99th percentile {slow:.2f} ms")
    print(f"recall {np.mean(found):.3f}")


def main() -> None:
    parts = {"gowalla": gowalla, "scaling": scaling, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("holdall", type=Path, help="the program")
    parser.add_argument("--only", choices=parts)
    parser.add_argument(
        "--gowalla", type=Path, help="a folder with LightGCN's split, as train.csv.gz and test.csv.gz"
    )
    parser.add_argument("--items", type=int, default=1_000_000, help="the catalogue for the latency")
    parser.add_argument("--threads", type=int, default=faiss.omp_get_max_threads())
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if options.only in (None, "gowalla") and options.gowalla is None:
        parser.error("give --gowalla FOLDER, or --only with another part")
    logging.basicConfig(level=logging.WARNING)
    holdall.config.update({"threads": options.threads})
    faiss.omp_set_num_threads(options.threads)
    for name in [options.only] if options.only else parts:
        parts[name](options)


if __name__ == "__main__":
    main()

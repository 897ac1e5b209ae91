"""Measures RPC beside PyTorch's, training with parameter servers, and `holdall serve`, all on loopback."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.ranks.__main__ import launch, run
from benchmarks.services.serving import measure_serving


def calls(holdall: Path, scratch: Path, frappe: Path) -> None:
    for backend in ("PROCESS_GROUP", "GRPC"):
        for binding in ([], ["--no-bind"]):
            print(backend, "unbound" if binding else "bound to a core each")
            program = [sys.executable, "-m", "benchmarks.services.calls", backend, scratch / "meeting"]
            print(run(holdall, "launch", "-n", 2, *binding, "--", *program), flush=True)


def servers(holdall: Path, scratch: Path, frappe: Path) -> None:
    if not frappe.is_dir():
        print(f"skipped, as Frappe is not in {frappe}")
        return
    files = [
        frappe / "train-rebuilt.libfm.gz",
        "--valid",
        frappe / "valid.libfm",
        "--test",
        frappe / "test.libfm",
    ]
    for seed in range(3):
        train = [holdall, "train", *files, "--seed", seed, "--json"]
        shared = [*launch(holdall, 4), *train, "--set", "servers.count=2", "--set"]
        commands = {
            "one process": train,
            "sync": [*shared, "servers.mode=sync"],
            "async": [*shared, "servers.mode=async"],
        }
        for name, command in commands.items():
            result = json.loads(run(*command))
            speed = f"{result['train']['examples_per_second']:,.0f} examples/s"
            print(f"seed {seed}  {name:11}  test AUC {result['test']['auc']:.4f}  {speed}", flush=True)


def serving(holdall: Path, scratch: Path, frappe: Path) -> None:
    log = scratch / "clicks.tsv"
    run(holdall, "generate", "--rows", 500_000, "--out", log)
    for kind in ("deepfm", "fm"):
        models = [scratch / f"{kind}-{seed}" for seed in range(2)]
        for seed, model in enumerate(models):
            run(holdall, "train", log, "--model", kind, "--epochs", 1, "--seed", seed, "--out", model)
        print(kind)
        measure_serving(holdall, log, models)


def main() -> None:
    parts = {part.__name__: part for part in (calls, servers, serving)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.services", description=__doc__)
    parser.add_argument("holdall", type=Path, help="the program")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument(
        "--frappe", type=Path, default=Path("../shared/data/frappe"), help="the data's folder"
    )
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        print(f"# {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.holdall.resolve(), Path(scratch), arguments.frappe)


if __name__ == "__main__":
    main()

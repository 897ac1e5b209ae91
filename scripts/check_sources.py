"""Runs clang-tidy on every source file, and skips those that passed before with the same inputs."""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From this release on it passes over system headers, which makes it four times as fast.
TIDY = "clang-tidy-22"
# One instruction set is enough to check the kernels, which are the same text for each.
EXTRA_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-unknown-warning-option", "-Qunused-arguments", "-Wno-error"]


def fingerprint(entry: dict[str, str]) -> str:
    """A hash of the command, the checks, and the project's files that the source includes."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    listing = subprocess.run(
        [*command[:output], *command[output + 2 :], "-MM"],
        cwd=entry["directory"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    inputs = [Path(entry["directory"], name) for name in shlex.split(listing.replace("\\\n", " "))[1:]]
    digest = hashlib.sha256(entry["command"].encode())
    for path in [Path(__file__), ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", *inputs]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(entry: dict[str, str], build: Path) -> bool:
    stamp = build / "tidy-passed" / fingerprint(entry)
    if stamp.exists():
        return True
    result = subprocess.run(
        [TIDY, "--quiet", "-p", str(build), *(f"--extra-arg={flag}" for flag in EXTRA_FLAGS), entry["file"]],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    # A unity build's sources lie in the build folder, so the target's name tells whose they are.
    ours = [
        entry
        for entry in entries
        if not re.search(r"/_deps/|/nanobind[^/]*\.dir/", entry["command"].split(" -o ")[1])
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda entry: passes(entry, build), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

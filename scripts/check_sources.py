"""Checks every C++ source file, and skips those that passed before with the same inputs."""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
# From this release on it passes over system headers, which makes it four times as fast.
TIDY = "clang-tidy-22"
# One instruction set is enough to check the kernels, which are the same text for each.
TIDY_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-unknown-warning-option", "-Qunused-arguments", "-Wno-error"]


class Unit(NamedTuple):
    """A file that the build compiles. In a unity build it only includes a target's sources."""

    file: str
    directory: str
    #: With its options, but without the input and the output.
    compiler: list[str]


def units_of(build: Path) -> Iterator[Unit]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        # A unity build's sources lie in the build folder, so the target's name tells whose they are.
        if not re.search(r"/_deps/|/nanobind[^/]*\.dir/", words[output + 1]):
            yield Unit(entry["file"], entry["directory"], words[:output])


def sources_of(unit: Unit, build: Path) -> list[Unit]:
    """Those of a unity build that may lean on what an earlier one includes."""
    if not Path(unit.file).is_relative_to(build):
        return []
    _first, *others = re.findall(r'^#include "(.*)"', Path(unit.file).read_text(), re.MULTILINE)
    return [unit._replace(file=source) for source in others]


def last_changed(sources: list[Unit], count: int) -> list[Unit]:
    """Changes that are not committed come first."""
    commands = ["ls-files --modified --others --exclude-standard", "log --format= --name-only"]
    names = [
        name
        for command in commands
        for name in subprocess.check_output(["git", *command.split()], cwd=ROOT, text=True).splitlines()
    ]
    ages = {ROOT / name: age for age, name in enumerate(dict.fromkeys(names))}
    return sorted(sources, key=lambda source: ages.get(Path(source.file), 0))[:count]


def fingerprint(unit: Unit, command: list[str]) -> str:
    """A hash of the commands, the checks, and the project's files that the source includes."""
    listing = subprocess.check_output([*unit.compiler, "-MM", unit.file], cwd=unit.directory, text=True)
    inputs = [Path(unit.directory, name) for name in shlex.split(listing.replace("\\\n", " "))[1:]]
    digest = hashlib.sha256(shlex.join(unit.compiler + command).encode())
    for path in [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", *inputs]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(unit: Unit, command: list[str], build: Path) -> bool:
    stamp = build / "passed-checks" / fingerprint(unit, command)
    if stamp.exists():
        return True
    result = subprocess.run(
        [*command, unit.file], cwd=unit.directory, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "check", choices=["tidy", "includes"], help="run clang-tidy, or compile each source alone"
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--latest", type=int, help="check only so many sources, those that changed last")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    if not (units := list(units_of(build))):
        sys.exit(f"{build} compiles nothing")
    if arguments.check == "includes":
        units = [source for unit in units for source in sources_of(unit, build)]
    if arguments.latest:
        units = last_changed(units, arguments.latest)

    def check(unit: Unit) -> bool:
        tidy = [TIDY, "--quiet", "-p", str(build), *(f"--extra-arg={flag}" for flag in TIDY_FLAGS)]
        return passes(
            unit, tidy if arguments.check == "tidy" else [*unit.compiler, "-w", "-fsyntax-only"], build
        )

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(check, units))
    print(f"{arguments.check}: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Packs what `gpu_check.py` needs on a machine without a network: libraries, headers and tools."""

import argparse
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

LIMIT_MIB = 50
PYTHON_TOOLS = ["cmake==3.31.6", "ninja==1.13.0", "exceptiongroup", "tomli"]
#: These are the target's own: its compiler must match them.
TOOLCHAIN = re.compile(r"/(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|gomp)\.so\.\d+)$")
UNUSED = re.compile(
    r"/share/(doc|man|lintian)/|/lib(ssl|crypto)\.a$|cmake/data/(doc|bin/(cpack|ccmake|cmake-gui))|/Help/|__pycache__"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def with_link_targets(path: Path) -> Iterator[Path]:
    """Under /usr, where /lib leads."""
    yield (path := path.parent.resolve() / path.name)
    if path.is_symlink():
        yield from with_link_targets(path.parent / path.readlink())


def files_of(packages: Iterable[str]) -> set[Path]:
    """Their files, and every library that one of those loads."""
    listed = [Path(line) for line in output_of("dpkg-query", "--listfiles", *packages).split()]
    files = [path for path in listed if path.is_absolute() and path.is_file()]
    loaders = [path for path in files if path.suffix == ".so" or path.parent.name == "bin"]
    # A program asks for libNAME.so.1, which the link libNAME.so may skip on its way to libNAME.so.1.2.
    files += [link for path in loaders if path.suffix == ".so" for link in path.parent.glob(f"{path.name}.*")]
    files += map(Path, re.findall(r"=> (/\S+)", output_of("ldd", *loaders)))
    wanted = (path for path in files if not TOOLCHAIN.search(str(path)))
    return {link for path in wanted for link in with_link_targets(path)}


def relocatable(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if entry.issym() and entry.linkname.startswith("/"):
        *_, target = with_link_targets(Path(entry.linkname))
        entry.linkname = "../" * entry.name.count("/") + str(target.relative_to("/"))
    return None if UNUSED.search(entry.name) else entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("packages", nargs="+", help="installed Debian packages")
    arguments = parser.parse_args()
    pins = (Path(__file__).parents[1] / "requirements/dev.txt").read_text().split()
    tools = [*PYTHON_TOOLS, *(pin for pin in pins if pin.startswith(("nanobind==", "pytest==")))]
    arguments.archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.archive.parent) as scratch:
        python, draft = Path(scratch, "python"), Path(scratch, "draft")
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-warn-conflicts", "--target", python, *tools],
            check=True,
        )
        with tarfile.open(draft, "w:xz") as archive:
            archive.add(python, "python", filter=relocatable)
            for path in sorted(files_of(arguments.packages)):
                archive.add(path, filter=relocatable)
        size = draft.stat().st_size / 2**20
        if size >= LIMIT_MIB:
            sys.exit(f"the bundle would take {size:.0f} MiB, and the limit is {LIMIT_MIB}")
        draft.replace(arguments.archive)
    print(f"{arguments.archive}: {size:.1f} MiB")


if __name__ == "__main__":
    main()

"""Builds Holdall from the checkout and the bundle alone, runs the GPU tests, and then the benchmark."""

import argparse
import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: A hang in one program then leaves time for the others.
TEST_SECONDS = 150


def check_machine(archive: Path) -> None:
    lacks = {
        f"{archive}, which `make gpu-bundle` packs on a machine with a network": not archive.is_file(),
        "a C++ compiler": shutil.which(os.environ.get("CXX", "c++")) is None,
        "Python's headers": not Path(sysconfig.get_path("include"), "Python.h").is_file(),
        **{
            f"{name} in {sys.executable}": importlib.util.find_spec(name) is None
            for name in ("numpy", "torch")
        },
    }
    if any(lacks.values()):
        sys.exit("gpu-check needs " + "; ".join(name for name, is_lacking in lacks.items() if is_lacking))


def cuda_options() -> list[str]:
    """Compiles for this machine's GPUs alone, and with PyTorch's NCCL if it has one."""
    options = []
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
        versions = sorted({int(version.replace(".", "")) for version in found})
        options.append("-DHOLDALL_CUDA_ARCHITECTURES=" + ";".join(map(str, versions)))
    for folder in (Path(entry, "nvidia/nccl") for entry in sys.path):
        if (folder / "include/nccl.h").is_file():
            return [
                *options,
                f"-DNCCL_INCLUDE_DIR={folder}/include",
                f"-DNCCL_LIBRARY={folder}/lib/libnccl.so.2",
            ]
    return options


class Check:
    def __init__(self, archive: Path, folder: Path) -> None:
        self.bundle, self.build, self.site = folder / "bundle", folder / "build", folder / "site"
        self.command = self.build / "bin/holdall"
        self.libraries = self.bundle / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
        paths = filter(None, [str(self.site), f"{self.bundle}/python", os.environ.get("PYTHONPATH")])
        self.env = os.environ | {"PYTHONPATH": ":".join(paths), "PYTHONUNBUFFERED": "1"}
        self.failures: list[str] = []
        with tarfile.open(archive) as packed:
            packed.extraction_filter = getattr(tarfile, "tar_filter", None)
            packed.extractall(self.bundle)

    def run(self, title: str, *command: str | Path, limit: float | None = None) -> bool:
        print(f"\n== {title}", flush=True)
        start = time.monotonic()
        try:
            has_passed = (
                subprocess.run(command, cwd=ROOT, env=self.env, timeout=limit, check=False).returncode == 0
            )
        except subprocess.TimeoutExpired:
            has_passed = False
        print(
            f"== {title}: {'done' if has_passed else 'FAILED'} in {time.monotonic() - start:.0f} s",
            flush=True,
        )
        if not has_passed:
            self.failures.append(title)
        return has_passed

    def compile(self) -> bool:
        cmake = self.bundle / "python/cmake/data/bin/cmake"
        pkg_config = self.bundle / "pkg-config"
        variables = {
            "LD_LIBRARY_PATH": self.libraries,
            "PKG_CONFIG_SYSROOT_DIR": self.bundle,
            "PKG_CONFIG_LIBDIR": self.libraries / "pkgconfig",
        }
        words = ["env", *(f"{k}={v}" for k, v in variables.items()), f"{self.bundle}/usr/bin/pkgconf"]
        pkg_config.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        pkg_config.chmod(0o755)
        # The old kind of search path also serves the libraries' own needs.
        link = f"-Wl,--disable-new-dtags,-rpath,{self.libraries}"
        headers = self.bundle / "usr/include"
        options = {
            "CMAKE_MAKE_PROGRAM": self.bundle / "python/bin/ninja",
            "CMAKE_PREFIX_PATH": self.bundle / "usr",
            "CMAKE_CXX_FLAGS": f"-isystem {headers} -isystem {headers / self.libraries.name}",
            **{f"CMAKE_{kind}_LINKER_FLAGS": link for kind in ("EXE", "MODULE", "SHARED")},
            "CMAKE_DISABLE_FIND_PACKAGE_MPI": "ON",
            "FETCHCONTENT_FULLY_DISCONNECTED": "ON",
            "HOLDALL_BUILD_PYTHON": "ON",
            "HOLDALL_BUILD_TESTS": "ON",
            "PKG_CONFIG_EXECUTABLE": pkg_config,
            "Python_EXECUTABLE": sys.executable,
        }
        flags = [*(f"-D{name}={value}" for name, value in options.items()), *cuda_options()]
        targets = ["--target", "holdall", "holdall_plugins", "_core", "gpu_test"]
        return self.run(
            "Configure", cmake, "-S", ROOT, "-B", self.build, "-GNinja", "--log-level=WARNING", *flags
        ) and self.run("Build", cmake, "--build", self.build, *targets, "--", "--quiet")

    def assemble_package(self) -> None:
        package = self.site / "holdall"
        shutil.rmtree(package, ignore_errors=True)
        shutil.copytree(ROOT / "python/holdall", package)
        for library in [*self.build.glob("python/_core*.so"), *self.build.glob("lib/holdall/*.so")]:
            shutil.copy(library, package)

    def find_gpus(self) -> list[str]:
        self.run("Devices", self.command, "devices")
        listing = subprocess.run([self.command, "devices", "--json"], capture_output=True, check=True).stdout
        present = [kind["kind"] for kind in json.loads(listing)["devices"] if kind["count"] > 0]
        if shutil.which("nvidia-smi") and "cuda" not in present:
            self.failures.append("Finding the CUDA device; is nvcc on the PATH?")
        return [kind for kind in ("cuda", "opencl") if kind in present]

    def test(self, kinds: list[str]) -> None:
        self.env["HOLDALL_TEST_GPUS"] = ",".join(kinds)
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        for kind in kinds:
            options = ["--gtest_brief=1", f"--gtest_filter=*/{kind}"]
            self.run(f"C++ tests on {kind}", self.build / "bin/gpu_test", *options, limit=TEST_SECONDS)
        files = [*sorted(map(str, ROOT.glob("tests/gpu/test_*.py"))), "tests/python/test_events.py"]
        files += ["tests/gpu/cuda_cases.py"] if "cuda" in kinds else []
        self.run(
            "Python tests",
            sys.executable,
            "-m",
            "pytest",
            "-q",
            f"--holdall={self.command}",
            *files,
            limit=TEST_SECONDS,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path, help="where to build")
    arguments = parser.parse_args()
    check_machine(arguments.archive)
    check = Check(arguments.archive, arguments.folder.resolve())
    if check.compile():
        check.assemble_package()
        kinds = check.find_gpus()
        if not kinds:
            sys.exit("gpu-check found no device for CUDA or OpenCL")
        check.test(kinds)
        if "cuda" in kinds:
            check.run("Benchmark", sys.executable, "-m", "benchmarks.gpu")
        else:
            print("\nThere is no benchmark without CUDA, as the peers need it.")
    sys.exit("gpu-check failed in: " + ", ".join(check.failures) if check.failures else 0)


if __name__ == "__main__":
    main()

"""`make check-installs`: installs Holdall outside the checkout, as a stranger would, and runs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp|z)\.so")

PYTHON_JOB = """
import holdall
model = holdall.train("log.tsv", model="fm", epochs=1)
print(model.report["valid"]["auc"])
"""

PYTORCH_JOB = """
import torch, holdall.torch
ours = holdall.torch.EmbeddingBag(50, 8, optimizer=holdall.optim.SGD(0.5))
theirs = torch.nn.EmbeddingBag.from_pretrained(ours.weight.detach().clone(), freeze=False)
for module in (ours, theirs):
    module(torch.tensor([[3, 7], [3, 42]])).square().sum().backward()
torch.testing.assert_close(ours.weight, theirs.weight - 0.5 * theirs.weight.grad)
print(torch.__version__, sum("libgomp" in line and "r-xp" in line for line in open("/proc/self/maps")))
"""


def run(*command, cwd=None, **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("HOLDALL_", "PYTHON"))}
    env = clean | {"GLOO_SOCKET_IFNAME": "lo"} | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=3600, check=False
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result.stdout


def install(folder, *requirements):
    """Into a new environment, whose bin/ it returns. Builds find each other's objects in ccache."""
    run(sys.executable, "-m", "venv", folder / "env")
    flags = os.environ.get("CMAKE_FLAGS", "") + " -DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
    shared = {"CMAKE_ARGS": flags, "CXX": "c++", "TMPDIR": folder, "CCACHE_BASEDIR": folder}
    run(folder / "env/bin/pip", "install", *requirements, SKBUILD_BUILD_DIR="build-wheel", **shared)
    return folder / "env/bin"


def check_command(program, folder):
    run(program, "generate", "--rows", 30_000, "--out", "log.tsv", cwd=folder)
    train = ["train", "log.tsv", "--epochs", 1, "--out", "run", "--json"]
    for ranks in ([], ["launch", "-n", 2, "--", "holdall"]):
        assert json.loads(run(program, *ranks, *train, cwd=folder))["valid"]["auc"] > 0.6
    assert len(run(program, "predict", "run", "log.tsv", cwd=folder).split()) == 30_000


def check_package(programs, folder):
    check_command(programs / "holdall", folder)
    assert float(run(programs / "python", "-c", PYTHON_JOB, cwd=folder)) > 0.6


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("*.whl")
    return path


def test_the_wheel_needs_no_pytorch_and_carries_its_libraries(wheel, tmp_path):
    programs = install(tmp_path, wheel)
    check_package(programs, tmp_path)
    assert "torch" not in run(programs / "pip", "list")
    (package,) = tmp_path.glob("env/lib/*/site-packages/holdall")
    for file in [package / "holdall", *package.glob("_core*.so"), package / "libholdall_gloo.so"]:
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", file)):
            assert SYSTEM_LIBRARIES.match(name) or path.startswith(str(tmp_path)), (file, name)
    assert any(package.parent.glob("holdall-*.dist-info/licenses/libhwy*"))


def test_the_same_wheel_serves_two_releases_of_pytorch_on_their_threads(wheel, tmp_path):
    programs, versions = install(tmp_path, wheel), set()
    for peers in ("1.8", "1.9"):
        run(ROOT / "scripts/install-peers", programs.parent, peers)
        for first in ("torch", "holdall"):
            version, pools = run(
                programs / "python", "-c", f"import {first}{PYTORCH_JOB}", cwd=tmp_path
            ).split()
            assert pools == "1"
            versions.add(version)
    assert len(versions) == 2


def test_torchrec_trains_on_two_ranks_where_fbgemm_is_not_installed(wheel, tmp_path):
    pins = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "requirements/peers-1.9.txt").read_text()))
    programs = install(tmp_path, wheel, f"torch=={pins['torch']}", "-r", ROOT / "requirements/torchrec.txt")
    run(programs / "pip", "install", "--no-deps", f"torchrec=={pins['torchrec']}")
    assert "fbgemm" not in run(programs / "pip", "list", "--format", "freeze").lower()
    job = shutil.copy(ROOT / "tests/python/torchrec_alone_job.py", tmp_path)

    def rank(number):
        run(programs / "python", job, "holdall", number, tmp_path, cwd=tmp_path, OMP_NUM_THREADS=1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(rank, (0, 1)))
    assert len(list(tmp_path.glob("holdall-?.pt"))) == 2


def test_the_source_distribution(tmp_path):
    (archive,) = (ROOT / "dist").glob("*.tar.gz")
    check_package(install(tmp_path, archive), tmp_path)


def test_a_git_url(tmp_path):
    check_package(install(tmp_path, f"git+{ROOT.as_uri()}"), tmp_path)


def test_cmake_install_and_find_package(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix, project = (tmp_path / "first").rename(tmp_path / "moved"), tmp_path / "consumer"
    check_command(prefix / "bin/holdall", tmp_path)
    assert not (prefix / "include/holdall/base/fail.h").exists()
    shutil.copytree(ROOT / "tests/installs/consumer", project)
    for name in ("train_model", "embedding_tables", "process_group"):
        shutil.copy(ROOT / f"examples/{name}.cpp", project)
    run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build", "--parallel", 2)
    assert "AUC" in run(project / "build/train_model", cwd=tmp_path)
    run(project / "build/embedding_tables")
    run(prefix / "bin/holdall", "launch", "-n", 2, "--", project / "build/process_group")


def test_the_operator_on_64_bit_arm():
    root, build = BUILD / "arm/root", BUILD / "arm/build"
    options = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "CMAKE_SYSROOT": root,
        **{f"CMAKE_FIND_ROOT_PATH_MODE_{kind}": "ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")},
        "CMAKE_FIND_ROOT_PATH_MODE_PROGRAM": "NEVER",
        **{f"CMAKE_DISABLE_FIND_PACKAGE_{name}": "ON" for name in ("CUDAToolkit", "MPI", "gRPC")},
        "HOLDALL_BUILD_CLI": "OFF",
        "HOLDALL_BUILD_TESTS": "ON",
    }
    flags = [f"-D{name}={value}" for name, value in options.items()]
    pkg_config = {
        "PKG_CONFIG_SYSROOT_DIR": root,
        "PKG_CONFIG_LIBDIR": root / "usr/lib/aarch64-linux-gnu/pkgconfig",
    }
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *flags, **pkg_config)
    run("cmake", "--build", build, "--target", "embedding_test")
    report = run("qemu-aarch64", "-L", root, build / "bin/embedding_test")
    assert re.search(r"OK .*/neon", report)

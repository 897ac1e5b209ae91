"""Starting real ranks, on loopback."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def environment(extra=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HOLDALL_")}
    return clean | ENVIRONMENT | (extra or {})


def free_port():
    """With the next one free too, where Holdall's ranks meet under torchrun."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, contextlib.suppress(OSError, OverflowError):
            port = first.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, timeout=30)


@contextlib.contextmanager
def namespaces(count):
    """The names of new network namespaces, which have only their loopback."""
    names = [f"holdall-{os.getpid()}-{number}" for number in range(count)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            try:
                ip("netns", "add", name)
            except (FileNotFoundError, subprocess.CalledProcessError):
                pytest.skip("network namespaces need root and iproute2")
            cleanup.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        yield names


def torchrun(ranks):
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        *meeting,
        "--no-python",
    ]


def launcher(program, backend, ranks):
    if backend == "mpi":
        return [*MPIRUN, "-n", str(ranks)]
    return [] if backend == "local" else [program, "launch", "-n", str(ranks), "--"]


def run(command, env=None):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=120,
        env=environment(env),
        check=False,
    )


def run_cases(program, module, backend, ranks, *cases):
    """Runs functions of `module` on every rank: the named ones, or else all of its CASES."""
    return run(
        [*launcher(program, backend, ranks), sys.executable, HERE / "rank.py", module, backend, ranks, *cases]
    )


@functools.cache
def outcomes(program, module, backend, ranks):
    """One job runs all cases, as starting one takes longer than they do."""
    result = run_cases(program, module, backend, ranks)
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return lines, result


def check_case(program, module, backend, ranks, case):
    lines, result = outcomes(program, module, backend, ranks)
    passed = sorted(line["rank"] for line in lines if line["passed"] == case.__name__)
    assert passed == list(range(ranks)), result.stderr[-6000:]
    assert result.returncode == 0, result.stderr[-6000:]


def train(program, ranks, *arguments, backend="gloo"):
    """The JSON that `holdall train` prints."""
    start = launcher(program, backend, ranks) if ranks > 1 else []
    result = run([*start, program, "train", *arguments, "--json"])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)

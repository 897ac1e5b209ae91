"""Runs the manual's examples, each page in a folder of sample files.

A page's shell blocks run first, and then its Python blocks as one program. One that joins a job runs alone,
on two ranks. A comment after `print` is what it must print. `<!-- not run: REASON -->` leaves a block out.
"""

import os
import random
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BUILDS = re.compile(r"^(make|cmake|pip|export PATH|\.ci/run)\b.*\n", re.M)
JOINS_A_JOB = re.compile(r"init_rpc|init_process_group")
ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "no_proxy": "localhost,127.0.0.1",
}


def blocks(page, language):
    found = re.findall(rf"^(<!-- not run: .*-->\n)?```{language}\n((?s:.*?))^```", page.read_text(), re.M)
    return [code for excuse, code in found if not excuse and BUILDS.sub("", code)]


@pytest.fixture(scope="module")
def samples(holdall, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("samples"), random.Random(0)

    def write(name, header, line):
        pairs = ((rng.randrange(30), rng.randrange(20)) for _ in range(600))
        (folder / name).write_text("\n".join([header, *(line(*pair) for pair in pairs), ""]))

    for name in ("clicks", "later", "new", "monday", "tuesday"):
        header = "click,user_id,item_id,price"
        write(
            f"{name}.csv", header, lambda user, item: f"{int(user % 3 > item % 2)},u{user},i{item},{item / 7}"
        )
    header = "user_id,item_id,rating,timestamp"
    write(
        "ratings.csv",
        header,
        lambda user, item: f"{user},{item},{1 + user % 5},{rng.randrange(10**9, 2 * 10**9)}",
    )
    for name in ("plays", "plays_later"):
        write(f"{name}.csv", "user_id,item_id,time", lambda user, item: f"{user},{item},{rng.randrange(999)}")
    (folder / "users.csv").write_text("user_id,town\n" + "".join(f"u{n},t{n % 3}\n" for n in range(30)))
    (folder / "items.csv").write_text("item_id,genre\n" + "".join(f"i{n},g{n % 2}\n" for n in range(20)))
    holdall.run("train", "clicks.csv", "--out", "run", cwd=folder)
    shutil.copytree(folder / "run", folder / "monday")
    return folder


@pytest.fixture
def run(holdall, samples, tmp_path):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{holdall.program.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    def run(*command):
        env = os.environ | ON_LOOPBACK | {"PATH": path}
        result = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300, check=False
        )
        assert result.returncode == 0, f"{command[-1]}\n{result.stderr[-3000:]}"
        return result.stdout

    return run


def with_a_free_port(script):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return script.replace(":8080", f":{probe.getsockname()[1]}")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(blocks(page, kind) for kind in ("sh", "toml", "python"))],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page, run, tmp_path):
    for settings in blocks(page, "toml"):
        (tmp_path / "settings.toml").write_text(settings)
        run("holdall", "config", "--config", "settings.toml")
    for script in blocks(page, "sh"):
        # Without a GPU, OpenCL on the CPU stands in.
        commands = with_a_free_port(BUILDS.sub("", script)).replace("--device cuda", "--device opencl")
        run("bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{commands}")
    programs = blocks(page, "python")
    alone = "\n".join(code for code in programs if not JOINS_A_JOB.search(code))
    for code in filter(None, [alone, *filter(JOINS_A_JOB.search, programs)]):
        (tmp_path / "example.py").write_text(code)
        printed = run(
            *([] if code is alone else ["holdall", "launch", "-n", "2", "--"]), "python", "example.py"
        )
        for expected in re.findall(r"print\(.*\)  # (.*)", code):
            assert expected in printed

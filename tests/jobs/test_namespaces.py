"""Two ranks in network namespaces of their own, joined by one link."""

import contextlib
import json
import os
import shutil
import subprocess

import jobs
import pytest


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, timeout=30)


@pytest.fixture
def hosts():
    names = [f"holdall-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as cleanup:
        try:
            for name in names:
                ip("netns", "add", name)
                cleanup.callback(ip, "netns", "delete", name)
            ip(
                "link",
                "add",
                "wire",
                "netns",
                names[0],
                "type",
                "veth",
                "peer",
                "name",
                "wire",
                "netns",
                names[1],
            )
        except (FileNotFoundError, subprocess.CalledProcessError):
            pytest.skip("network namespaces need root, iproute2 and veth devices")
        for rank, name in enumerate(names):
            ip("-n", name, "address", "add", f"192.0.2.{rank + 1}/24", "dev", "wire")
            for link in ("wire", "lo"):
                ip("-n", name, "link", "set", link, "up")
        yield names


@contextlib.contextmanager
def training(command, hosts, *arguments):
    # Each rank must find its own address.
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": ""}
    with contextlib.ExitStack() as cleanup:
        ranks = []
        for rank, host in enumerate(hosts):
            words = [
                shutil.which("ip"),
                "netns",
                "exec",
                host,
                command.program,
                "train",
                *map(str, arguments),
            ]
            process = subprocess.Popen(
                words,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env=jobs.environment(place | {"RANK": str(rank)}),
            )
            ranks.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)
        yield ranks


def test_two_hosts_train_the_model_of_one_process(command, hosts, ratings):
    arguments = [ratings, "--label", "rating>=4", "--epochs", 2]
    with training(command, hosts, *arguments, "--set", "sharding.kind=row", "--json") as ranks:
        (result, log), (nothing, _) = (rank.communicate(timeout=120) for rank in ranks)
    assert ([rank.returncode for rank in ranks], nothing) == ([0, 0], ""), log
    assert json.loads(result)["valid"] == pytest.approx(command.json("train", *arguments)["valid"], abs=1e-4)


def test_a_cut_link_ends_both_ranks_and_each_names_the_other(command, hosts, ratings, tmp_path):
    settings = ["--set", "train.patience=0", "--set", "distributed.timeout=3", "--out", tmp_path / "run"]
    with training(command, hosts, ratings, "--epochs", 100_000, *settings) as ranks:
        assert any("epoch" in line for line in ranks[0].stderr)
        ip("-n", hosts[1], "link", "set", "wire", "down")
        logs = [rank.communicate(timeout=60)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [1, 1]
    for rank, log in enumerate(logs):
        assert f"No answer from rank {1 - rank}: frozen, or cut off" in log.splitlines()[-1]
    assert not list(tmp_path.iterdir())

"""Two ranks in network namespaces of their own, joined by one link."""

import contextlib
import json
import shutil
import subprocess

import jobs
import pytest
from jobs import ip


@pytest.fixture
def hosts():
    with jobs.namespaces(2) as names:
        near, far = (["name", "wire", "netns", name] for name in names)
        try:
            ip("link", "add", *near, "type", "veth", "peer", *far)
        except subprocess.CalledProcessError:
            pytest.skip("this kernel has no veth devices")
        for rank, name in enumerate(names):
            ip("-n", name, "address", "add", f"192.0.2.{rank + 1}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
        yield names


@contextlib.contextmanager
def training(command, hosts, *arguments):
    # Each rank must find its own address.
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": ""}
    with contextlib.ExitStack() as cleanup:
        ranks = []
        for rank, host in enumerate(hosts):
            process = subprocess.Popen(
                [shutil.which("ip"), "netns", "exec", host, command.program, "train", *map(str, arguments)],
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


@pytest.mark.parametrize("backend", ["process_group", "grpc"])
def test_a_parameter_server_on_another_host(command, hosts, ratings, tmp_path, backend):
    arguments = [ratings, "--label", "rating>=4", "--epochs", 2]
    settings = ["--set", "servers.count=1", "--set", f"servers.backend={backend}", "--json"]
    if backend == "grpc":
        with training(command, hosts, *arguments, *settings) as ranks:
            assert all("needs a shared token" in rank.communicate(timeout=60)[1] for rank in ranks)
        (tmp_path / "token").write_text("shared-secret\n")
        settings += ["--set", f"security.token_file={tmp_path / 'token'}"]
    with training(command, hosts, *arguments, *settings) as ranks:
        (result, log), _ = (rank.communicate(timeout=120) for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], log
    assert json.loads(result)["valid"] == pytest.approx(command.json("train", *arguments)["valid"], abs=2e-3)


@pytest.mark.parametrize("backend", ["process_group", "grpc"])
def test_a_server_behind_a_cut_link_is_named(command, hosts, ratings, tmp_path, backend):
    settings = ["train.patience=0", "servers.count=1", "servers.peer_timeout=2", f"servers.backend={backend}"]
    if backend == "grpc":
        (tmp_path / "token").write_text("shared-secret\n")
        settings.append(f"security.token_file={tmp_path / 'token'}")
    flags = [word for setting in settings for word in ("--set", setting)]
    with training(command, hosts, ratings, "--epochs", 100_000, *flags) as ranks:
        assert any("epoch" in line for line in ranks[0].stderr)
        ip("-n", hosts[1], "link", "set", "wire", "down")
        logs = [rank.communicate(timeout=60)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [1, 1]
    assert "lost server0 (rank 1): no sign of life" in logs[0]
    assert "lost trainer0 (rank 0): no sign of life" in logs[1]

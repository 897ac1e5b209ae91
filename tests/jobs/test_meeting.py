"""How ranks find each other, with the variables that launchers set."""

import contextlib
import socket
import subprocess
import sys

import jobs
import pytest
import runs

SUM = """if True:
    import sys, numpy as np, holdall.distributed as dist
    dist.init_process_group(timeout=60)
    dist.all_reduce(values := np.array([int(sys.argv[1])]))
    print(values[0])
"""


@pytest.fixture
def start():
    """Starts one of two ranks, which add up their values."""
    port = jobs.free_port()
    with contextlib.ExitStack() as cleanup:

        def start_rank(rank, value=1, within=(), **variables):
            place = {
                "RANK": rank,
                "WORLD_SIZE": 2,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": port,
            } | variables
            process = subprocess.Popen(
                [*map(str, within), sys.executable, "-c", SUM, str(value)],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env=jobs.environment({name: str(text) for name, text in place.items() if text is not None}),
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return process

        start_rank.port = port
        yield start_rank


def sums(*ranks):
    results = [rank.communicate(timeout=60) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks), results
    return [int(output) for output, _ in results]


def test_rank_wins_over_the_variables_of_a_batch_script(start):
    script = {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NTASKS": 1, "SLURM_JOB_ID": 7}
    assert sums(start(0, **script), start(1, **script)) == [2, 2]


@pytest.mark.parametrize("sets_own_variables", [False, True])
def test_two_steps_that_share_a_port_keep_apart(start, sets_own_variables):
    def task(step, rank, value):
        slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": 2}
        own = {"LOCAL_RANK": rank} if sets_own_variables else {"RANK": None, "WORLD_SIZE": None}
        return start(rank, value, SLURM_PROCID=rank, SLURM_LOCALID=rank, **slurm, **own)

    first, stranger = task(0, 0, 1), task(1, 1, 100)
    assert "still waiting after 5 s for rank 1 to join" in first.stderr.readline()
    assert sums(first, task(0, 1, 1)) == [2, 2]
    assert sums(task(1, 0, 100), stranger) == [200, 200]


def test_a_name_that_appears_late_is_found(start, tmp_path):
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    (hosts := tmp_path / "hosts").write_text("127.0.0.1 localhost\n")
    within = [
        *runs.mounted("--bind", tmp_path / "nsswitch.conf", "/etc/nsswitch.conf"),
        *runs.mounted("--bind", hosts, "/etc/hosts"),
    ]
    ranks = [start(rank, within=within, MASTER_ADDR="pod-0.test") for rank in range(2)]
    assert all("pod-0.test" in rank.stderr.readline() for rank in ranks)
    with hosts.open("a") as file:
        file.write("127.0.0.1 pod-0.test\n")
    assert sums(*ranks) == [2, 2]


def test_the_first_interface_of_a_list_that_exists_is_used(start):
    assert sums(*(start(rank, GLOO_SOCKET_IFNAME="absent0,lo") for rank in range(2))) == [2, 2]
    for rank in [start(rank, GLOO_SOCKET_IFNAME="absent0,absent1") for rank in range(2)]:
        assert "absent0" in rank.communicate(timeout=60)[1]
        assert rank.returncode == 1


def test_strangers_neither_take_a_rank_nor_stop_the_job(start):
    first = start(0, HOLDALL_TOKEN="right-secret")
    for token in ("wrong", None):
        assert "another token" in start(1, 100, HOLDALL_TOKEN=token).communicate(timeout=60)[1]
    with (
        socket.create_connection(("127.0.0.1", start.port)),
        socket.create_connection(("127.0.0.1", start.port)) as noisy,
    ):
        noisy.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert sums(first, start(1, HOLDALL_TOKEN="right-secret")) == [2, 2]


def framed(text):
    return len(text).to_bytes(8, "little") + text


@contextlib.contextmanager
def greeted(start, **variables):
    """Plays rank 0 up to rank 1's greeting. Gives that rank, its connection and the greeting."""
    with socket.create_server(("127.0.0.1", start.port)) as server:
        server.settimeout(60)
        rank = start(1, **variables)
        connection = server.accept()[0]
    with connection, connection.makefile("rb") as stream:
        connection.sendall(framed(b"0" * 32))
        yield rank, connection, stream.read(int.from_bytes(stream.read(8), "little"))


def test_a_rank_keeps_the_token_from_a_false_rank_0_and_does_not_believe_it(start):
    with greeted(start, HOLDALL_TOKEN="right-secret") as (rank, connection, greeting):
        connection.sendall(framed(greeting[:64] + b" welcome 127.0.0.1"))
        assert "another token" in rank.communicate(timeout=60)[1]
    assert greeting
    assert b"right-secret" not in greeting


def test_a_rank_tries_again_when_another_jobs_rank_0_hangs_up(start):
    with greeted(start) as (rank, _, greeting):
        assert greeting
    assert sums(rank, start(0)) == [2, 2]


def test_a_rank_gives_up_at_once_when_its_own_rank_0_ends(start):
    with greeted(start) as (rank, connection, _):
        connection.sendall(framed(b"admitted"))
    assert "lost rank 0 while the ranks met" in rank.communicate(timeout=30)[1]

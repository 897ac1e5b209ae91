"""One suite for all back ends. The ranks are processes, or for `local` threads of one."""

import group_cases
import jobs
import pytest

BACKENDS = ["gloo", "mpi", "local", "torch"]
CHAIN = "P2POp(irecv pg=0, group_src={}, group_dst={}, shape=[2, 3], dtype=float32, tag=7)"


@pytest.mark.parametrize("case", group_cases.CASES, ids=lambda case: case.__name__)
@pytest.mark.parametrize("backend", BACKENDS)
def test_case(holdall, backend, case):
    jobs.check_case(holdall.program, "group_cases", backend, 4, case)


@pytest.mark.parametrize("backend", BACKENDS)
def test_messages_and_collectives_pass_2_gib(holdall, backend):
    result = jobs.run_cases(holdall.program, "group_cases", backend, 2, "messages_and_collectives_pass_2_gib")
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


def failure(holdall, backend, case):
    result = jobs.run_cases(holdall.program, "fault_cases", backend, 3, case)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("backend", ["gloo", "mpi", "torch"])
def test_a_killed_rank_ends_the_others_and_is_named(holdall, backend):
    log = failure(holdall, backend, "killed")
    if backend == "mpi":
        # mpirun ends the job before MPI tells the ranks anything.
        assert "rank 2" in log
        return
    for rank in (0, 1):
        (line,) = [
            line for line in log.splitlines() if line.startswith(f"[rank {rank}] ") and "PeerError" in line
        ]
        assert "lost rank 2" in line
        assert CHAIN.format(rank + 1, rank) in line


@pytest.mark.parametrize("backend", ["gloo", "mpi", "torch"])
def test_a_frozen_rank_is_named_also_by_one_that_waits_for_another(holdall, backend):
    lines = [line for line in failure(holdall, backend, "frozen").splitlines() if "TimeoutError" in line]
    assert lines
    for line in lines:
        assert "No answer from rank 2:" in line
        assert CHAIN.format(1, 0) in line
        assert CHAIN.format(2, 1) in line


def test_a_rank_that_freezes_after_the_last_operation_fails_the_job(holdall):
    assert "No answer from rank 2:" in failure(holdall, "gloo", "frozen_at_the_end")


@pytest.mark.parametrize("backend", ["gloo", "mpi", "torch"])
def test_an_exception_on_one_rank_reaches_the_others(holdall, backend):
    assert "PeerError: rank 2 failed: ZeroDivisionError" in failure(holdall, backend, "raising")


@pytest.mark.parametrize("backend", BACKENDS)
def test_waiting_for_a_rank_that_left_fails_at_once(holdall, backend):
    assert f"rank 2 left the job, so {CHAIN.format(2, 1)} cannot complete" in failure(
        holdall, backend, "leaving"
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_past_the_buffer_a_deadlock_says_who_waits_for_whom(holdall, backend):
    line = next(
        line
        for line in failure(holdall, backend, "sending_past_the_buffer").splitlines()
        if "TimeoutError" in line
    )
    for rank in range(3):
        assert (
            f"Pending on rank {rank}: P2POp(isend pg=0, group_src={rank}, group_dst={(rank + 1) % 3}," in line
        )


@pytest.mark.parametrize("backend", ["gloo", "torch"])
def test_a_collective_names_a_killed_rank(holdall, backend):
    lines = failure(holdall, backend, "killed_before_a_collective").splitlines()
    assert sum("PeerError" in line and "lost rank 2" in line and "all_reduce(" in line for line in lines) == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_collective_with_a_rank_that_left_fails_at_once(holdall, backend):
    assert "rank 2 left the job, so all_reduce(" in failure(holdall, backend, "leaving_before_a_collective")


@pytest.mark.parametrize("backend", ["gloo", "mpi", "torch"])
def test_a_rank_that_freezes_within_a_collective_is_named(holdall, backend):
    assert "No answer from rank 2:" in failure(holdall, backend, "frozen_among_collectives")


def test_a_monitored_barrier_says_what_the_late_rank_does(holdall):
    log = failure(holdall, "gloo", "late_for_a_monitored_barrier")
    assert "timed out after 1 s waiting for monitored_barrier(pg=0)" in log
    assert "Pending on rank 2: P2POp(irecv" in log

import importlib.metadata
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import holdall
import holdall.distributed
import holdall.torch
from scenarios import run_python


def test_it_works_without_pytorch_and_says_what_needs_it():
    printed = run_python("""
        import sys
        sys.modules["torch"] = None
        import holdall
        print(holdall.EmbeddingTables([holdall.Table(4, 2)]).forward([1], [0, 1]).shape)
        try:
            import holdall.compat.fbgemm_gpu
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert printed == "(1, 2)\nthis part of Holdall needs PyTorch: pip install torch"


def test_it_neither_imports_nor_links_pytorch():
    assert run_python("import sys, holdall, holdall.compat; print('torch' in sys.modules)") == "False"
    libraries = subprocess.run(
        ["ldd", holdall._core.__file__], capture_output=True, text=True, check=True
    ).stdout
    assert "libgomp" in libraries
    assert "libtorch" not in libraries
    assert "libc10" not in libraries


def test_the_installed_package_has_the_command_and_its_types():
    version = importlib.metadata.version("holdall")
    program = Path(sys.executable).with_name("holdall")
    printed = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["holdall", version] == ["holdall", holdall.__version__]
    files = {file.name for file in importlib.metadata.files("holdall")}
    assert {"py.typed", "_core.pyi", "config.pyi"} <= files


@pytest.mark.parametrize("module", [holdall, holdall.distributed, holdall.optim, holdall.rpc, holdall.torch])
def test_public_names_have_docstrings(module):
    for name in module.__all__:
        item = getattr(module, name)
        assert item.__doc__, name
        members = vars(item).items() if inspect.isclass(item) else ()
        for member, value in members:
            if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                assert inspect.getdoc(getattr(item, member)), f"{name}.{member}"


@pytest.mark.parametrize("order", ["torch, holdall", "holdall, torch"])
def test_it_shares_pytorchs_threads_and_follows_their_count(order, ratings):
    printed = run_python(
        f"""
        import os, sys
        # Otherwise so many threads may crowd the cores, and Holdall's own workers take over.
        os.environ["OMP_WAIT_POLICY"] = "passive"
        import {order}, holdall.torch
        tables = holdall.torch.EmbeddingBag(1000, 64, optimizer=holdall.optim.SGD())
        ids = torch.ones(2000, 20, dtype=torch.int64)
        def started_by(work):
            before = len(os.listdir("/proc/self/task"))
            work()
            return len(os.listdir("/proc/self/task")) - before
        torch.set_num_threads(5)
        torch.ones(10**6).sum()
        print(started_by(lambda: tables(ids)))
        torch.set_num_threads(8)
        print(started_by(lambda: tables(ids)))
        print(holdall.train(sys.argv[1], "rating>=4", epochs=1).report["train"]["epochs"])
        """,
        ratings,
    )
    assert printed.split() == ["0", "3", "1"]


def test_a_forked_child_can_use_the_operator():
    run_python("""
        import os, signal, holdall, numpy as np
        holdall.set_num_threads(2)
        tables = holdall.EmbeddingTables([holdall.Table(1000, 64)])
        batch = np.arange(40000) % 1000, np.arange(0, 40001, 20)
        expected = tables.forward(*batch)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int((tables.forward(*batch) != expected).any()))
        assert os.wait()[1] == 0
    """)


def test_busy_threads_hinder_neither_a_fork_nor_the_log_nor_the_exit(ratings):
    run_python(
        """
        import logging, os, signal, sys, threading, holdall, numpy as np
        signal.alarm(120)
        tables = holdall.EmbeddingTables([holdall.Table(1000, 64)], bounds_check="warn")
        logging.getLogger("holdall").addFilter(lambda record: tables.step < 0)
        tables([-1], [0, 1])
        batch = np.arange(40000) % 1000, np.arange(0, 40001, 20)

        def repeat(work):
            while True:
                work()

        for work in (lambda: tables.backward(tables(*batch) * 0), holdall.config.to_dict):
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                holdall.set_num_threads(1)
                tables.backward(tables(*batch))
                os._exit(0)
            assert os.wait()[1] == 0
        begun = threading.Event()
        work = lambda: holdall.train(sys.argv[1], "rating", on_epoch=lambda _: begun.set())
        threading.Thread(target=repeat, args=[work], daemon=True).start()
        begun.wait()
        """,
        ratings,
    )

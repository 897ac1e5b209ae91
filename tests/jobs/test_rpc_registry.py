import copy
import enum
import inspect
import pickle
import pydoc
import re
from pathlib import Path

import pytest

from holdall import rpc
from holdall.rpc import BackendType, backend_registry

MANUAL = (Path(__file__).parents[2] / "docs/rpc.md").read_text()


def test_members_keep_their_identity_and_show_no_handler():
    before = list(BackendType)
    calls = []

    def secret_options(rpc_timeout, init_method, **kwargs):
        return rpc.RpcBackendOptions(rpc_timeout=rpc_timeout, init_method=init_method, **kwargs)

    def secret_init(**arguments):
        calls.append(arguments)
        return backend_registry.init_backend(BackendType.PROCESS_GROUP, **arguments)

    assert not backend_registry.backend_registered("MINE")
    mine = backend_registry.register_backend("MINE", secret_options, secret_init)
    assert backend_registry.backend_registered("MINE")
    assert list(BackendType) == [*before, mine]
    assert (
        BackendType["MINE"]
        is BackendType.MINE
        is mine
        is pickle.loads(pickle.dumps(mine))
        is copy.deepcopy(mine)
    )
    for member in BackendType:
        assert isinstance(member, BackendType)
        assert isinstance(member, enum.Enum)
        assert repr(member) == str(member) == f"{member}" == f"BackendType.{member.name}"
    assert "= BackendType.PROCESS_GROUP, init_method" in str(inspect.signature(rpc.init_rpc))
    for text in (pydoc.render_doc(BackendType), pydoc.render_doc(rpc.init_rpc)):
        assert not re.search(r"secret|0x[0-9a-f]{6}|<function", text)
    with pytest.raises(RuntimeError, match="already registered"):
        backend_registry.register_backend("GRPC", secret_options, secret_init)

    options = backend_registry.construct_rpc_backend_options(mine, 5, num_worker_threads=2)
    assert (options.rpc_timeout, options.init_method, options.num_worker_threads) == (5, "env://", 2)
    for backend, given in [(mine, {"rpc_backend_options": options}), (before[0], {})]:
        rpc.init_rpc("a-b_c:1", backend, rank=0, world_size=1, **given)
        rpc.shutdown()
    assert calls == [
        {
            "store": calls[0]["store"],
            "name": "a-b_c:1",
            "rank": 0,
            "world_size": 1,
            "rpc_backend_options": options,
        }
    ]
    with pytest.raises(RuntimeError, match="lasts only"):
        calls[0]["store"].all_gather("")


@pytest.mark.parametrize(
    ("error", "arguments"),
    [
        (TypeError, {"backend": "GRPC"}),
        (TypeError, {"backend": "gloo", "rpc_agent_options": rpc.RpcBackendOptions()}),
        (TypeError, {"rpc_agent_options": {"rpc_timeout": 1}}),
        (TypeError, {"rpc_agent_options": rpc.GrpcBackendOptions(token="secret")}),
        (
            TypeError,
            {"rpc_agent_options": rpc.RpcBackendOptions(), "rpc_backend_options": rpc.RpcBackendOptions()},
        ),
        (ValueError, {"init_method": "udp://x"}),
        (
            ValueError,
            {"init_method": "file://a", "rpc_agent_options": rpc.RpcBackendOptions(init_method="file://b")},
        ),
        (ValueError, {"rank": 1}),
        (ValueError, {"world_size": 40000}),
        *((RuntimeError, {"name": name}) for name in ("", "a b", "é", "x" * 128)),
    ],
)
def test_init_refuses(error, arguments):
    with pytest.raises(error):
        rpc.init_rpc(**{"name": "w0", "rank": 0, "world_size": 1} | arguments)
    assert not rpc.is_initialized()


def test_pytorchs_options_start_the_default_back_end():
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=3, rpc_timeout=7)
    rpc.init_rpc("w0", rank=0, world_size=1, rpc_backend_options=options)
    try:
        assert rpc.get_rpc_timeout() == 7
    finally:
        rpc.shutdown()


def test_options_are_checked_and_hide_the_token():
    for bad in ({"num_worker_threads": 0}, {"rpc_timeout": -1}, {"max_nesting": 10**6}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            rpc.GrpcBackendOptions(**bad)
    with pytest.raises(TypeError, match="rpc_timeout"):
        rpc.ProcessGroupRpcBackendOptions(rpc_timeout="60")
    assert "secret" not in repr(rpc.GrpcBackendOptions(token="secret"))


def test_the_manual_describes_each_member():
    for name in ("PROCESS_GROUP", "GRPC"):
        assert f"| `BackendType.{name}` |" in MANUAL
        assert f"{name}: " in BackendType.__doc__

import copy
import dataclasses
import enum
import json
import math
import pathlib
import pickle
import sys
import textwrap
import types
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pytest

import holdall
from holdall import ConfigMixin, setting
from scenarios import run_python


class Colour(enum.Enum):
    RED = "r"
    BLUE = "b"


@dataclasses.dataclass
class Cache(ConfigMixin):
    size: int = 64
    path: str = dataclasses.field(default="/tmp", metadata={"skip_pickle": True})


@dataclasses.dataclass
class Shop(ConfigMixin):
    port: int = 8080
    rate: float = 0.5
    debug: bool = False
    owner: str | None = "nobody"
    mode: Literal["fast", "safe"] = "safe"
    tags: list[str] = setting([], doc="Labels")  # noqa: RUF009
    colour: Colour = Colour.RED
    anything: Any = None
    cache: Cache = dataclasses.field(default_factory=lambda: Cache(size=128, path="/shop"))


SOURCE = """
    from __future__ import annotations
    import os, sys
    from pathlib import Path
    from typing import Optional
    import holdall

    depth: int = 3
    names: list[str] = ["a"]
    secret: Optional[str] = None
    home: Path = holdall.setting(Path("."), skip_pickle=True)
    _save_config_ignore = {"secret", "inner.scratch"}

    class inner:
        wide: bool = False
        scratch: int = 0

    def doubled():
        return 2 * depth

    holdall.install_config_module("Settings", sys.modules[__name__])
"""


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    name = f"settings_{request.node.originalname}"
    (tmp_path / f"{name}.py").write_text(textwrap.dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    return __import__(name)


def test_nested_keys_update_and_the_flat_view():
    shop = Shop()
    shop.update({"cache.size": 1, "port": np.int64(2)}, rate=3)
    setattr(shop, "cache.size", getattr(shop, "cache.size") + 1)
    assert (shop.cache.size, repr(shop.port), repr(shop.rate)) == (2, "2", "3.0")
    flat = shop.to_dict()
    flat["cache.size"] = 5
    flat.update(port=6)
    flat |= {"debug": True}
    assert (shop.cache.size, shop.port, shop.debug, flat["port"]) == (5, 6, True, 6)
    assert "cache.path" not in flat
    assert shop.get_config_copy()["cache.path"] == "/shop"
    with pytest.raises(TypeError):
        del flat["port"]
    assert (shop.get_doc("tags"), shop.get_type("cache.size")) == ("Labels", int)
    assert [shop.get_origin(key) for key in ("port", "owner")] == ["code", "default"]


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        ("prot", 1, AttributeError, "Shop.prot does not exist; did you mean 'port'"),
        ("unknown", Cache, AttributeError, "does not exist"),
        ("port.x", 1, AttributeError, "does not exist"),
        ("port", "80", TypeError, "Shop.port must be int, not '80'"),
        ("port", True, TypeError, "must be int"),
        ("port", 1.0, TypeError, "must be int"),
        ("debug", 1, TypeError, "must be bool"),
        ("tags", ["a", 1], TypeError, r"must be list\[str\]"),
        ("mode", "quick", ValueError, "one of 'fast', 'safe'"),
        ("cache", 3, TypeError, "must be Cache"),
    ],
)
def test_every_way_of_writing_is_checked_and_changes_all_keys_or_none(key, value, error, message):
    shop = Shop()
    both = {"rate": 9.0, key: value}
    for write in (
        lambda: setattr(shop, key, value),
        lambda: shop.update(both),
        lambda: shop.to_dict().update(both),
        lambda: shop.load_config(both),
        lambda: shop.patch(both).__enter__(),
    ):
        with pytest.raises(error, match=message):
            write()
    assert shop == Shop()


def test_the_constructor_is_checked_and_defaults_are_not_shared():
    with pytest.raises(TypeError, match="port must be int"):
        Shop(port="80")
    Shop().tags.append("mine")
    assert Shop().tags == []


def test_a_pickle_leaves_marked_fields_at_their_defaults_and_a_copy_keeps_them():
    shop = Shop(port=1, cache=Cache(2, "/private"))
    assert b"/private" not in pickle.dumps(shop)
    assert pickle.loads(pickle.dumps(shop)) == Shop(port=1, cache=Cache(2, "/shop"))
    twin = copy.deepcopy(shop)
    assert twin == shop
    twin.tags.append("x")
    twin.cache.size = 7
    assert (shop.tags, shop.cache.size) == ([], 2)


PLAIN_DATA = [
    (1,),
    (),
    {1, 2},
    set(),
    frozenset({"a"}),
    {(1, 2): [b"\xff"], "set": None},
    -math.inf,
    "'\"\n\\é",
]


@pytest.mark.parametrize("value", [*PLAIN_DATA, pathlib.Path("a b"), 2**80, True])
def test_saving_and_generated_code_give_an_equal_config(value):
    shop = Shop(anything=value, colour=Colour.BLUE, owner=None, cache=Cache(64, "/shop"))
    loaded, generated = Shop(), Shop()
    assert loaded.load_config(shop.save_config()) is loaded
    exec(shop.codegen_config("shop"), {"shop": generated})
    assert loaded == generated == shop
    assert type(loaded.anything) is type(generated.anything) is type(value)


def test_generated_code_has_exactly_what_differs():
    shop = Shop()
    shop.port = 1
    shop.port = 8080
    shop.cache.path = "/unsaved"
    assert shop.codegen_config() == ""
    shop.tags.append("new")
    shop.anything = [math.sin, {"f": len}]
    assert shop.codegen_config().splitlines() == [
        "import builtins",
        "import math",
        "config.tags = ['new']",
        "config.anything = [math.sin, {'f': builtins.len}]",
    ]


def test_what_is_not_data_is_an_error_that_names_its_key():
    shop = Shop(anything=[lambda: 0])
    for method in (shop.save_config, shop.codegen_config):
        with pytest.raises(TypeError, match=r"^anything cannot be"):
            method()


def test_loading_runs_no_pickle_and_touches_only_saved_keys():
    shop = Shop(cache=Cache(1, "/mine"))
    shop.load_config(b'{"holdall_config": 1, "values": {"anything": {"tuple": [1, {"float": "inf"}]}}}')
    assert shop == Shop(anything=(1, math.inf), cache=Cache(1, "/mine"))
    for content, message in [
        (pickle.dumps({"port": 1}), "not the output of save_config"),
        (b"[]", "not the output of save_config"),
        (b'{"holdall_config": 2, "values": {}}', "version 2"),
        (b'{"holdall_config": 1, "values": {"port": {"eval": "1"}}}', "port is malformed"),
    ]:
        with pytest.raises(ValueError, match=message):
            shop.load_config(content)


def test_a_list_changed_in_place_changes_the_hash():
    shop = Shop()
    before = shop.get_hash()
    shop.tags.append("a")
    assert len(before) == 16
    assert before != shop.get_hash() == Shop(tags=["a"]).get_hash()


def test_the_environment_is_read_by_type(monkeypatch):
    @dataclasses.dataclass
    class App(ConfigMixin):
        fast: bool = setting(True, env_name_default=["APP_UNSET", "APP_FAST"])
        name: str = setting("", env_name_default="APP_NAME")
        jobs: int = setting(1, env_name_force="APP_JOBS")
        hook: Callable[[], int] | None = None

    for name, text in {"APP_FAST": "false", "APP_NAME": "1", "APP_JOBS": "4"}.items():
        monkeypatch.setenv(name, text)
    app = App()
    assert (app.fast, app.name, app.jobs, app.get_origin("fast")) == (False, "1", 4, "environment APP_FAST")
    assert App(fast=True).fast is True
    for write in (lambda: app.update(jobs=2), lambda: App(jobs=2)):
        with pytest.raises(ValueError, match="APP_JOBS forces it to 4"):
            write()
    monkeypatch.setenv("APP_FAST", "maybe")
    with pytest.raises(ValueError, match=r"APP_FAST.*'maybe' is not bool"):
        App()


def test_a_module_becomes_a_config_in_place(module):
    assert isinstance(module, types.ModuleType)
    assert module.to_dict() == {"depth": 3, "names": ["a"], "inner.wide": False}
    with module.patch({"depth": 5, "inner.wide": True}):
        assert module.doubled() == 10
        assert module.codegen_config() == f"{module.__name__}.depth = 5\n{module.__name__}.inner.wide = True"
    module.names.append("b")
    assert type(module)().names == ["a"]
    with pytest.raises(AttributeError, match=f"{module.__name__}.dept does not exist"):
        module.dept = 1
    with pytest.raises(TypeError, match="wide must be bool"):
        module.inner.wide = "yes"


def test_a_modules_pickle_is_a_detached_copy_in_any_process(module, tmp_path):
    module.update({"depth": 4, "secret": "hush", "inner.scratch": 1})
    (tmp_path / "saved").write_bytes(pickle.dumps(module))
    assert copy.deepcopy(module) == module
    printed = run_python(
        """
        import pickle, sys
        sys.path.insert(0, sys.argv[1])
        config = pickle.load(open(sys.argv[1] + "/saved", "rb"))
        print(config.depth, config.secret, config.inner.scratch, sys.modules[sys.argv[2]].depth)
        """,
        tmp_path,
        module.__name__,
    )
    assert printed == "4 None 0 3"


def test_make_config_dataclass_leaves_the_module_alone():
    source = types.ModuleType("loose")
    exec("size: int = 1\nclass part:\n    on: bool = True", vars(source))
    cls = holdall.make_config_dataclass("Loose", source)
    assert pickle.loads(pickle.dumps(cls(size=2))).to_dict() == {"size": 2, "part.on": True}
    assert type(source) is types.ModuleType
    source.other = object()
    with pytest.raises(AssertionError, match=r"loose\.other needs a type annotation"):
        holdall.make_config_dataclass("Loose", source)


def test_holdalls_config_is_the_commands(command):
    listed = command.json("config")
    assert holdall.config.get_config_copy() == {key: entry["value"] for key, entry in listed.items()}
    assert all(holdall.config.get_doc(key) == entry["meaning"] for key, entry in listed.items())
    assert listed.keys() - holdall.config.to_dict().keys() == {
        "threads",
        "device",
        "instruction_set",
        "data.temp_dir",
        "data.counting_bytes",
        "data.memory_bytes",
        "train.checkpoint_every",
        *(
            key
            for key in listed
            if key.startswith(("monitor.", "distributed.", "sharding.", "search.", "serve", "security."))
        ),
    }
    for key, value, message in [
        ("model.dim", -1, "must be at least 0"),
        ("model.kind", "svm", "one of 'linear'"),
        ("columns", [{"nam": "a"}], 'did you mean "name"'),
        ("instruction_set", "mmx", "no instruction set"),
        ("device", "tpu", "no device"),
    ]:
        with pytest.raises(ValueError, match=message):
            holdall.config.update({key: value})


def test_patches_reach_the_running_kernels_and_copies_do_not():
    before = holdall.get_num_threads(), holdall.instruction_set()
    with holdall.config.patch(threads=7, instruction_set="portable"):
        copy.deepcopy(holdall.config).threads = 3
        assert (holdall.get_num_threads(), holdall.instruction_set()) == (7, "portable")
    assert (holdall.get_num_threads(), holdall.instruction_set()) == before


def test_holdalls_config_reads_the_environment():
    printed = run_python(
        "import holdall; print(holdall.get_num_threads(), holdall.config.get_origin('model.hidden'))",
        env={"HOLDALL_THREADS": "3", "HOLDALL_MODEL_HIDDEN": "4,2"},
    )
    assert printed == "3 environment HOLDALL_MODEL_HIDDEN"


def installed(source):
    module = types.ModuleType("inline")
    exec(source, vars(module))
    holdall.install_config_module(module)
    return module


def test_a_change_deep_inside_a_value_shows_in_generated_code():
    module = installed("table: dict[str, list] = {'a': [1]}\nflags: list = [1]")
    module.table["a"].append(2)
    module.flags = [True]
    assert module.codegen_config("m") == "m.table = {'a': [1, 2]}\nm.flags = [True]"


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("secret: str = ''\n_save_config_ignore = {'secert'}", AttributeError, "secert does not exist"),
        ("secret: str = ''\n_save_config_ignore = ('secret')", TypeError, "not the string"),
        ("def update(): pass", TypeError, "would hide"),
        ("from typing import Final\nsize: Final[int] = ''", TypeError, "size must be"),
        ("kind: type[int] = str", TypeError, "kind must be"),
    ],
)
def test_a_faulty_module_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        installed(source).save_config()


def test_a_faulty_class_is_refused():
    class Undecorated(Shop):
        port: int = 1

    optional = dataclasses.make_dataclass("Optional", [("cache", Cache | None, None)], bases=(ConfigMixin,))
    frozen = dataclasses.make_dataclass("Frozen", [("size", int, "text")], bases=(ConfigMixin,), frozen=True)
    for cls, message in [
        (Undecorated, "must be a dataclass"),
        (optional, "cannot be optional"),
        (frozen, "must be int"),
    ]:
        with pytest.raises(TypeError, match=message):
            cls()


def test_a_global_without_an_annotation_has_the_type_of_its_value():
    module = installed(
        "import holdall, logging, pathlib\n"
        "log = logging.getLogger('shop')\n"
        "size, rate, owner, tags, home = 1, 0.5, None, ['a'], pathlib.Path('/shop')\n"
        "jobs = holdall.setting(2, doc='How many')\n"
        "class part:\n    on = True"
    )
    types_by_key = {key: module.get_type(key) for key in module.to_dict()}
    assert types_by_key == {
        "size": int,
        "rate": float,
        "owner": Any,
        "tags": list,
        "home": pathlib.Path,
        "jobs": int,
        "part.on": bool,
    }
    saved = module.save_config()
    module.update({"rate": 2, "owner": "me", "part.on": False})
    assert (module.rate, module.owner, module.part.on, module.log.name) == (2.0, "me", False, "shop")
    assert module.load_config(saved).owner is None
    with pytest.raises(TypeError, match="size must be int"):
        module.size = "large"


class Loss:
    pass


class Hinge(Loss):
    pass


@dataclasses.dataclass
class Recipe(ConfigMixin):
    activation: Callable[[float], float] = math.tanh
    loss: type[Loss] | None = None
    steps: list[Any] = setting([])  # noqa: RUF009


def test_functions_and_classes_are_saved_and_hashed_by_name():
    recipe = Recipe(math.sin, Hinge, [{"f": textwrap.dedent}, dict])
    saved = recipe.save_config()
    assert json.loads(saved)["values"]["activation"] == {"code": ["math", "sin"]}
    assert Recipe().load_config(saved, allow=[math, textwrap.dedent, dict]) == recipe
    assert recipe.load_config(saved).activation is math.sin
    assert recipe.load_config(Recipe(loss=Loss).save_config()) == Recipe(math.tanh, Loss)
    assert Recipe(math.sin).get_hash() == Recipe(math.sin).get_hash() != Recipe(math.cos).get_hash()


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("activation", ["math", "cos"]),
        ("activation", ["textwrap", "re.compile"]),
        ("activation", ["unloaded", "function"]),
        ("loss", ["builtins", "dict"]),
        ("steps", ["math", "tanh"]),
    ],
)
def test_loading_gives_only_the_code_that_the_program_allows(key, name, tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("def function(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = Recipe()
    saved = json.dumps({"holdall_config": 1, "values": {key: {"code": name}}})
    with pytest.raises(ValueError, match=f"{key} names {'.'.join(name)}, which this program has not allowed"):
        recipe.load_config(saved, allow=[math.sin, textwrap])
    assert recipe == Recipe()
    assert "unloaded" not in sys.modules
    with pytest.raises(TypeError, match="allow takes functions, classes and modules, not 'math'"):
        recipe.load_config(saved, allow="math")

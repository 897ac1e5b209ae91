import asyncio
import contextlib
import dataclasses
import functools
import itertools
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import pytest

import holdall
from holdall import ConfigMixin


@dataclasses.dataclass
class Settings(ConfigMixin):
    level: int | None = 0
    key: str = "plain"


@pytest.fixture
def config():
    return Settings()


def test_the_three_forms_restore_also_after_an_exception(config):
    for patch in (config.patch("level", None), config.patch({"level": None}), config.patch(level=None)):
        with patch:
            assert (config.level, config.get_origin("level")) == (None, "patch")
        with pytest.raises(TypeError):
            patch(lambda: config.level + 1)()
        assert (config.level, config.get_origin("level")) == (0, "default")
    assert config.patch(key="named")(lambda: config.key)() == "named"


def test_mixed_forms_fail_at_once_and_unknown_keys_on_entry(config):
    for arguments, named in [
        (("level",), {}),
        (("level", 1), {"key": ""}),
        (({}, 1), {}),
        (({},), {"level": 1}),
    ]:
        with pytest.raises(AssertionError):
            config.patch(*arguments, **named)
    patch = config.patch(levle=1)
    with pytest.raises(AttributeError, match="levle"), patch:
        pass


@pytest.mark.parametrize("order", list(itertools.permutations([1, 2, 3])))
def test_overlapping_patches_each_take_away_their_own_value(config, order):
    patches = {level: config.patch(level=level) for level in (1, 2, 3)}
    for patch in patches.values():
        patch.__enter__()
    for level in order:
        patches.pop(level).__exit__(None, None, None)
        assert config.level == max(patches, default=0)


def test_one_patch_may_be_nested_and_shared_and_all_threads_see_it(config):
    patch, barrier = config.patch(level=1), threading.Barrier(4, timeout=60)

    def work(_):
        with patch, patch:
            barrier.wait()
            return config.level

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [1] * 4
        assert config.level == 0
        with patch:
            assert pool.submit(lambda: config.level).result() == 1


def test_a_generator_is_patched_only_while_it_runs(config):
    seen = []

    @config.patch(level=1)
    def echo():
        try:
            yield (yield config.level)
        except KeyError:
            yield "caught", config.level
        finally:
            seen.append(config.level)

    generator = echo()
    assert (next(generator), config.level, generator.send("back")) == (1, 0, "back")
    assert generator.throw(KeyError()) == ("caught", 1)
    generator.close()
    assert (seen, config.level) == ([1], 0)


def test_async_code_is_patched_only_while_it_runs(config):
    async def levels():
        before = config.level
        await asyncio.sleep(0)
        return before, config.level

    @config.patch(level=3)
    async def stream():
        yield await levels()
        yield config.level

    async def main():
        both = await asyncio.gather(
            config.patch(level=1)(levels)(), levels(), config.patch(level=2)(levels)()
        )
        return both, [(item, config.level) async for item in stream()]

    assert asyncio.run(main()) == ([(1, 1), (0, 0), (2, 2)], [((3, 3), 0), (3, 0)])


@pytest.mark.parametrize("set_up_fails", [False, True])
def test_a_test_case_is_patched_from_set_up_to_tear_down(config, set_up_fails):
    seen = []

    @config.patch(level=1)
    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            seen.append(config.level)
            if set_up_fails:
                raise OSError

        def test(self):
            seen.append(config.level)

        @classmethod
        def tearDownClass(cls):
            seen.append(config.level)

    unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(unittest.TestResult())
    assert (seen, config.level) == ([1] if set_up_fails else [1, 1, 1], 0)
    assert (Case.__name__, Case.__module__) == ("Case", __name__)


def test_other_classes_are_refused(config):
    with pytest.raises(TypeError, match="not Settings"):
        config.patch(level=1)(Settings)


def test_a_generator_keeps_its_own_changes_across_a_yield(config):
    @config.patch(level=1, key="patched")
    def levels():
        config.key = "assigned"
        with config.patch(level=2):
            yield config.level
            yield config.level
        yield config.level, config.key

    assert list(levels()) == [2, 2, (1, "assigned")]
    assert config == Settings()


def test_other_decorators_do_not_hide_a_generator(config):
    def levels():
        yield config.level

    wrapped = functools.wraps(levels)(lambda: levels())
    assert list(config.patch(level=1)(wrapped)()) == [1]
    with contextlib.contextmanager(config.patch(level=1)(levels))() as level:
        assert level == 1
    with pytest.raises(TypeError, match="below @contextmanager"):
        config.patch(level=1)(contextlib.contextmanager(levels))()


def test_a_patched_test_case_can_name_itself_and_be_subclassed(config):
    @config.patch(level=1)
    class Case(unittest.TestCase):
        def setUp(self):
            super(Case, self).setUp()  # noqa: UP008

        def test(self):
            assert config.level == 1

    class Child(Case):
        @classmethod
        def tearDownClass(cls):
            pass

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Child).run(unittest.TestResult())
    assert (result.testsRun, result.wasSuccessful(), config.level) == (1, True, 0)


class Logged(holdall.ContextDecorator):
    """It swallows a KeyError."""

    def __init__(self):
        self.log = []

    def __enter__(self):
        self.log.append("in")

    def __exit__(self, kind, error, traceback):
        self.log.append("out" if kind is None else kind.__name__)
        return kind is KeyError


def test_a_context_of_ones_own_decorates_as_a_patch_does():
    assert isinstance(holdall.config.patch(threads=1), holdall.ContextDecorator)
    logged = Logged()

    @logged
    class Case(unittest.TestCase):
        def test_it(self):
            logged.log.append("test")

    assert unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(unittest.TestResult()).wasSuccessful()
    assert logged(lambda: {}["absent"])() is None
    assert logged.log == ["in", "test", "out", "in", "KeyError"]


@pytest.mark.parametrize(("keys", "last"), [("a", "out"), ("ab", "KeyError")])
def test_a_context_of_ones_own_sees_only_the_errors_of_a_generator(keys, last):
    def numbers():
        for key in keys:
            yield {"a": 1}[key]

    async def slow_numbers():
        for number in numbers():
            yield number

    async def collect(items):
        return [item async for item in items]

    plain, slow = Logged(), Logged()
    assert list(plain(numbers)()) == asyncio.run(collect(slow(slow_numbers)())) == [1]
    assert plain.log == slow.log == ["in", "out", "in", "out", "in", last]

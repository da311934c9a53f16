"""Threads, caching, progress bars and compiled loops."""

import functools
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

PROGRESS_DELAY = 2.0
# Loading numba takes about this long, so a process interprets small problems until then.
_INTERPRETED_SECONDS = 0.5


class _UnlockedProperty(functools.cached_property[T]):
    """Python 3.11's version has one lock for all instances, which would serialise partitions."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value


if TYPE_CHECKING:
    from functools import cached_property
else:
    cached_property = _UnlockedProperty


def _thread_count() -> int:
    if threading.current_thread() is not threading.main_thread():
        return 1  # the caller, Dask or joblib say, is already spreading the work
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else min(os.cpu_count() or 1, 4)


@functools.cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Kept between calls, and by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(workers, "regkit")


def in_threads(function: Callable[[T], U], items: Sequence[T], wanted: bool = True) -> Iterator[U]:
    """Map over the items in order, on a few threads if those are `wanted`."""
    workers = _thread_count() if wanted and len(items) > 1 else 1
    return map(function, items) if workers < 2 else _pool(workers, os.getpid()).map(function, items)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas(wanted: bool = True) -> AbstractContextManager[Any]:
    """Keep BLAS to one thread while `in_threads` does the spreading.

    Its idle threads spin for a while after each call, on the cores that ours need.
    """
    if wanted and _thread_count() > 1:
        return _blas().limit(limits=1, user_api="blas")
    return nullcontext()


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so collections among them only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], Any]]:
    """Give a function that advances a bar, which shows only when a person is kept waiting."""
    in_notebook = "ipykernel" in sys.modules
    if not in_notebook and not (sys.stderr is not None and sys.stderr.isatty()):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, delay=PROGRESS_DELAY, leave=False) as bar:
        yield bar.update


def tracked(items: Iterable[T], label: str, total: int | None, unit: str) -> Iterator[T]:
    with progress(label, total, unit) as advance:
        for item in items:
            yield item
            advance(1)


class Kernel:
    """A scalar loop that runs as Python on small problems and through numba on the rest."""

    def __init__(self, function: Callable[..., Any], *helpers: Callable[..., Any]) -> None:
        self._function, self._helpers = function, helpers
        self._compiled: Callable[..., Any] | None = None
        self._compiling: Future[Callable[..., Any]] | None = None
        self._interpreted = 0.0
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any, small: bool) -> Any:
        if small and self._compiled is None and self._interpreted < _INTERPRETED_SECONDS:
            start = time.perf_counter()
            result = self._function(*arguments)
            self._interpreted += time.perf_counter() - start
            return result
        with self._lock:
            if self._compiled is None:
                # LLVM's callbacks swallow Ctrl-C, so this thread only waits, where it is heard.
                if self._compiling is None:
                    self._compiling = Future()
                    work = self._compiling, arguments
                    threading.Thread(target=self._compile, args=work, daemon=True).start()
                self._compiled = self._compiling.result()
        return self._compiled(*arguments)

    def _compile(self, future: Future[Callable[..., Any]], arguments: Sequence[object]) -> None:
        try:
            import numba
            from numba.extending import register_jitable

            # Reordering sums lets loops use vector units; inf and NaN keep their meaning.
            options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
            for helper in self._helpers:
                register_jitable(**options)(helper)

            def compiled(cache: bool) -> Callable[..., Any]:
                function = numba.njit(cache=cache, nogil=True, **options)(self._function)
                function.compile(tuple(map(numba.typeof, arguments)))
                return function

            try:
                future.set_result(compiled(cache=True))
            except (RuntimeError, OSError):  # there is nowhere to write a cache
                future.set_result(compiled(cache=False))
        except Exception as error:
            future.set_exception(error)

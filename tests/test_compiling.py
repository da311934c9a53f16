"""Compiled loops need no cache, and can be interrupted while they compile."""

import subprocess
import sys

import pytest

from regkit.runtime import Kernel

INTERRUPTED = """
import os, signal, time
from numba.core import event
from regkit.runtime import Kernel

class Deaf(event.Listener):
    "Loses an interrupt, as LLVM's callbacks do."
    def on_start(self, _):
        event.unregister("numba:compile", self)
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
        except KeyboardInterrupt:
            pass
    def on_end(self, _): pass

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
event.register("numba:compile", Deaf())
kernel = Kernel(lambda x: x + 1)
try:
    kernel(1, small=False)
except KeyboardInterrupt:
    print("stopped", kernel(2, small=False))
"""


def test_a_loop_compiles_with_nowhere_to_cache_it():
    names = {}
    exec("def double(x): return 2 * x", names)  # numba finds no folder for it, as if read-only
    assert Kernel(names["double"])(4, small=False) == 8


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot interrupt itself there")
def test_ctrl_c_is_heard_during_a_compile():
    run = subprocess.run(
        [sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=120
    )
    assert run.stdout == "stopped 3\n", run.stderr

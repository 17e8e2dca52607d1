"""The state of a process cannot make a kernel end it. Each test runs in a child."""

import subprocess
import sys

import pytest

from tests.runtime.examples import ROOT, row_sums, run_python


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts mappings")
def test_kernels_load_when_the_free_pages_are_gigabytes_apart(tmp_path):
    script = """
        import mmap, pickle, numpy as np, tedsl, topi
        x = np.linspace(0, 1, 16, dtype="float32")
        saved = pickle.dumps(tedsl.jit(topi.exp).kernel(x))  # Its constants lie beside its code.
        address = lambda mapping: np.frombuffer(mapping, "uint8").ctypes.data
        above = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(64)]
        gap, plugs = mmap.mmap(-1, 3 << 30, prot=mmap.PROT_READ), []
        kernels = []
        for page in above[::2]:
            while not plugs or address(plugs[-1]) > address(gap):
                plugs.append(mmap.mmap(-1, mmap.PAGESIZE))
            page.close()
            kernels.append(pickle.loads(saved))
            plugs.append(mmap.mmap(-1, mmap.PAGESIZE))
        print(all(np.allclose(kernel(x), np.exp(x)) for kernel in kernels))
    """
    assert run_python(script) == ["True"]


def test_a_kernel_runs_on_a_thread_with_the_least_stack():
    script = """
        import threading
        from tests.runtime.examples import *
        chain, x = long_chain(), np.zeros(2000, "float32")
        threading.stack_size(64 << 10)
        for array in x[:1000], x[::2]:
            thread = threading.Thread(target=lambda: print(chain(array)[0]))
            thread.start(), thread.join()
    """
    assert run_python(script) == ["45.0", "45.0"]


def test_objects_of_another_layout_are_left_to_the_slow_path(tmp_path):
    row_sums().save(tmp_path / "k")
    script = """
        import ctypes, sys
        from tedsl.runtime import layouts
        class Longer(ctypes.Structure):
            _fields_ = (("owner", ctypes.c_int64 * 2), *layouts.Array._fields_)
        print(layouts.are_as_declared.__wrapped__())
        layouts.Array = Longer
        from tests.runtime.examples import *
        check_row_sums(tedsl.load(sys.argv[1]))
        print(layouts.are_as_declared(), *tedsl.jit(lambda: topi.arange(3))())
    """
    assert run_python(script, tmp_path / "k") == ["True", "False", "0", "1", "2"]


def test_windows_is_refused_by_name():
    script = "import sys; sys.platform = 'win32'; import tedsl"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "ImportError: tedsl runs on Linux and macOS, and not on Windows" in done.stderr

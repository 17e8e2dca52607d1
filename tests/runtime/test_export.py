"""`kernel.export`: object files and headers, linked into C programs."""

import subprocess

import pytest

import tedsl
from tedsl import te
from tests.runtime.c_programs import run_c, tool
from tests.runtime.examples import long_chain, positives, row_sums


def test_two_kernels_with_threads_scratch_and_checks_run_in_one_c_program(tmp_path):
    row_sums().export(tmp_path / "row_sums.o")
    positives().export(tmp_path / "positives.v2", name="find")
    body = r"""
        static float x[100000][4];
        for (int i = 0; i < 100000; i++) for (int j = 0; j < 4; j++) x[i][j] = i + j;
        int32_t rows[] = {0, 99999, 100000}, signs[] = {-1, 5, 0, 7};
        float y[3];
        for (int threads = 0; threads < 4; threads++) {
            if (threads) tedsl_row_sums_set_num_threads(threads);
            int code = tedsl_row_sums(x[0], rows, threads + 1, y, 100000, 2);
            printf("%d %.0f %.0f\n", code, y[0], y[1]);
        }
        puts(tedsl_row_sums_error(tedsl_row_sums(x[0], rows, 1, y, 100000, 3)));
        puts(tedsl_row_sums_error(tedsl_row_sums(x[0], rows, 1, y, -1, 2)));
        int64_t *found, shape[2];
        if (find(signs, &found, shape, 4)) return 1;
        printf("%d %d: %d %d\n", (int)shape[0], (int)shape[1], (int)found[0], (int)found[1]);
        free(found);
    """
    *sums, outside, negative, found = run_c(tmp_path, body)
    assert sums == [f"0 {6 * alpha} {(4 * 99999 + 6) * alpha}" for alpha in range(1, 5)]
    assert "x[" in outside or "scaled[" in outside
    assert "a size is at least 0" in negative
    assert found == "2 1: 1 3"


def test_scalars_of_each_kind_derived_sizes_and_awkward_names_reach_c(tmp_path):
    n, count = te.var("n"), te.var("int")
    scalars = [te.scalar(f"*/ {d}", d) for d in ("int8", "uint16", "bool", "float16", "float64")]
    x = te.placeholder((2 * n,), "float16", name='"é" ??/\n/*')
    y = te.compute((count - 1,), lambda i: sum(s.astype("float64") for s in scalars) + x[n])
    tedsl.build(te.create_schedule(y), [count, *scalars, x, y], name="exp */").export(
        tmp_path / "k"
    )
    body = r"""
        uint16_t x[] = {0, 0x4000, 0};
        double y;
        for (int length = 2; length < 4; length++)
            puts(tedsl_exp__error(tedsl_exp_(2, -3, 60000, true, 0.5f, 0.25, x, &y, length)));
        puts(tedsl_exp__error(tedsl_exp_(0, 0, 0, 0, 0, 0, x, &y, 2)));
        printf("%.2f\n", y);
    """
    success, odd, negative, y = run_c(tmp_path, body)
    assert (success, float(y)) == ("success", -3 + 60000 + 1 + 0.5 + 0.25 + 2)
    assert "not of the form" in odd and "negative" in negative


def test_a_header_is_plain_c99(tmp_path):
    positives().export(tmp_path / "k")
    options = ["-std=c99", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", "-xc", "-"]
    subprocess.run([tool("cc"), *options], input=b'#include "k.h"\n', cwd=tmp_path, check=True)


def test_a_shared_library_can_be_unloaded_while_its_callers_and_the_program_live_on(tmp_path):
    (inside := tmp_path / "library").mkdir()
    row_sums().export(inside / "k")
    subprocess.run([tool("cc"), "-shared", "k.o", "-pthread", "-o", "k.so"], cwd=inside, check=True)
    before = r"""
        static float x[100000][4], y[1];
        static int rows[] = {7}, called, closed;
        static int (*sums)(void *, int *, float, float *, long, long);
        static void *call(void *unused) {
            sums(x, rows, 2, y, 100000, 1);
            __atomic_store_n(&called, 1, __ATOMIC_SEQ_CST);
            while (!__atomic_load_n(&closed, __ATOMIC_SEQ_CST)) usleep(10);
            return 0;
        }
    """
    body = r"""
        for (int turn = 1; turn <= 10; turn++) {
            void *library = dlopen("library/k.so", RTLD_NOW);
            ((void (*)(int))dlsym(library, "tedsl_row_sums_set_num_threads"))(3);
            sums = dlsym(library, "tedsl_row_sums");
            x[7][0] = turn, called = closed = 0;
            pthread_t caller;
            pthread_create(&caller, 0, call, 0);
            while (!__atomic_load_n(&called, __ATOMIC_SEQ_CST)) usleep(10);
            dlclose(library);
            __atomic_store_n(&closed, 1, __ATOMIC_SEQ_CST);
            pthread_join(caller, 0);
            usleep(2000);
            printf("%.0f %d\n", y[0], !dlopen("library/k.so", RTLD_NOW | RTLD_NOLOAD));
        }
        if (!fork()) _exit(0);
    """
    assert run_c(tmp_path, body, before) == [f"{2 * turn} 1" for turn in range(1, 11)]


@pytest.mark.parametrize("arm", [False, True], ids=["here", "arm"])
def test_a_kernel_runs_on_a_thread_with_the_least_stack(arm, tmp_path):
    long_chain("llvm -mtriple=aarch64-linux-gnu" if arm else "llvm").export(tmp_path / "k")
    before = "float x[1000], y[1000]; void *call(void *unused) { tedsl_chain(x, y); return 0; }"
    body = r"""
        pthread_t caller;
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, sysconf(_SC_THREAD_STACK_MIN));
        pthread_create(&caller, &small, call, 0);
        pthread_join(caller, 0);
        printf("%.0f\n", y[999]);
    """
    assert run_c(tmp_path, body, before, arm) == ["45"]


def test_a_kernel_for_another_machine_exports_its_object_file(tmp_path):
    row_sums("llvm -mtriple=aarch64-linux-gnu").export(tmp_path / "arm")
    code = (tmp_path / "arm.o").read_bytes()
    assert code[:4] == b"\x7fELF" and code[18] == 183  # EM_AARCH64


@pytest.mark.parametrize(("name", "reason"), [("a b", "an identifier"), ("free", "the C library")])
def test_a_name_that_c_cannot_use_is_refused(name, reason, tmp_path):
    with pytest.raises(tedsl.ArgumentError, match=reason):
        row_sums().export(tmp_path / "k", name)
    assert not list(tmp_path.iterdir())

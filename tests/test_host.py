"""What is learnt about the machine, from files that stand in for the system's."""

import os

import llvmlite.binding as llvm
import pytest

from tedsl import host
from tedsl.runtime import threads
from tedsl.runtime.kernel import runs_here
from tests.runtime.examples import positives


@pytest.fixture
def system(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(host, "_ROOT", tmp_path)
    monkeypatch.setattr(host, "features", host.features.__wrapped__)
    return write


V1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/a\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "800000 100000"}, 4),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_there_are_as_many_threads_as_the_quota(groups, files, cpus, system, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("TEDSL_NUM_THREADS", raising=False)
    system({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()})
    assert host.usable_cpus() == threads._default() == cpus


def test_code_for_a_neoverse_n1_runs_on_one(system, monkeypatch):
    """LLVM reports neither `dotprod` nor `fullfp16` there."""
    data = positives("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1").as_data()
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"neon": True, "crc": True})
    n1 = "Features\t: fp asimd aes crc32 atomics fphp asimdhp asimdrdm lrcpc asimddp ssbs"
    system({"proc/cpuinfo": f"{n1}\n\n{n1}"})
    assert runs_here(data)
    system({"proc/cpuinfo": f"{n1}\n\nFeatures\t: fp asimd crc32"})
    assert not runs_here(data)

from types import SimpleNamespace

import pytest

from lwot import InputError, memory

GB = 10**9
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out control groups on a machine of 64 GB, of which 50 are free."""
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)
    installed = SimpleNamespace(total=64 * GB, available=50 * GB)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: installed)

    def lay_out(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    memory._limiting_groups.cache_clear()
    yield lay_out
    memory._limiting_groups.cache_clear()


@pytest.mark.parametrize(
    ("files", "total", "free"),
    [
        pytest.param({}, 64, 50, id="not Linux"),
        pytest.param({"memberships": "0::/", "memory.max": "max"}, 64, 50, id="no limit"),
        pytest.param(
            {
                "memberships": "0::/",
                "memory.max": 8 * GB,
                "memory.current": 7 * GB,
                "memory.stat": f"anon {4 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
            },
            8,
            4,
            id="a container of version 2",
        ),
        pytest.param(
            {
                "memberships": "0::/job/step",
                "job/memory.max": 8 * GB,
                "job/memory.current": 7 * GB,
                "job/step/memory.max": 6 * GB,
                "job/step/memory.current": 2 * GB,
            },
            6,
            1,
            id="a job whose other steps use its memory",
        ),
        pytest.param(
            {
                "memberships": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
                "memory/memory.limit_in_bytes": 8 * GB,
                "memory/memory.usage_in_bytes": 6 * GB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
            },
            8,
            3,
            id="a container of version 1, which sees its own group as the top",
        ),
        pytest.param(
            {
                "memberships": "4:memory:/slurm/job",
                "memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
                "memory/slurm/job/memory.limit_in_bytes": 60 * GB,
                "memory/slurm/job/memory.usage_in_bytes": GB,
            },
            60,
            50,
            id="a job of version 1 on a busy machine",
        ),
    ],
)
def test_what_is_free_allows_for_limits_and_for_what_is_in_use(machine, files, total, free):
    machine(files)
    assert memory.total_memory() == total * GB
    memory.check_memory(free * GB, "work", "advice")
    with pytest.raises(InputError, match=f"and {free}.0 GB is free"):
        memory.check_memory(free * GB + 1, "work", "advice")


def test_memory_that_is_taken_later_counts(machine):
    machine({"memberships": "0::/", "memory.max": 8 * GB, "memory.current": GB})
    assert memory.free_memory() == 7 * GB
    machine({"memory.current": 6 * GB})
    assert memory.free_memory() == 2 * GB

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.ray.workers import HANG_SECONDS, Refusal, Worker, is_running, started_pool, wait_until
from tests.support import ROOT
from vllm_fasttok.ray.pool import ActorPool, PoolUnavailable
from vllm_fasttok.ray.pool.client import WAITING_PER_ACTOR


@pytest.fixture(scope="module")
def private_pool():
    """Two actors under a private head. Closing it must leave this process as it was."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("FASTTOK_CACHE_MB", "17")
        children = set(psutil.Process().children(recursive=True))
        before = dict(os.environ), signal.getsignal(signal.SIGTERM)
        pool = started_pool(2)
        assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
        yield pool
    started = set(psutil.Process().children(recursive=True)) - children
    pool.close()
    assert not pool.ready
    assert len(started) > 4
    assert not any(map(is_running, started))


@pytest.fixture
def pool(private_pool):
    wait_until(lambda: private_pool.live_actors == 2)
    return private_pool


def call(pool, *args, **options):
    return asyncio.run(pool.call(*args, **options))


async def occupy(pool, folder, slot):
    """A call that runs until folder/release exists, and its actor's pid."""
    started = folder / f"started-{slot}"
    task = asyncio.create_task(pool.call("spin", started, folder / "release", affinity=slot))
    await asyncio.to_thread(wait_until, lambda: started.exists() and started.read_text())
    return task, int(started.read_text())


def head_of(pid):
    return next(
        parent
        for parent in psutil.Process(pid).parents()
        if "vllm_fasttok.ray.pool.driver_process" in parent.cmdline()
    )


def test_importing_does_not_import_ray():
    code = "import sys, vllm_fasttok.ray.pool; assert not {'ray', 'torch', 'vllm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_pool_that_is_not_started_is_unavailable():
    pool = ActorPool(Worker, 1)
    assert not pool.ready
    with pytest.raises(PoolUnavailable):
        call(pool, "pid")
    pool.close()


def test_large_arguments_and_arrays_arrive_whole(pool):
    ids = np.arange(3_000_000, dtype=np.uint32)
    assert np.array_equal(call(pool, "as_array", ids.tobytes()), ids)


def test_actors_have_the_servers_settings_and_reserve_nothing(pool):
    assert call(pool, "variable", "FASTTOK_CACHE_MB") == "17"
    assert call(pool, "variable", "HOME") == os.environ["HOME"]
    address, _, resources = call(pool, "placement")
    assert address.startswith("127.0.0.1:")
    assert not any(resources.values())


def test_the_private_head_stays_on_loopback(pool):
    head = head_of(call(pool, "pid"))
    assert (Path(head.environ()["HOME"]) / "ray_bootstrap_config.yaml").exists()
    sockets = [
        each for process in (head, *head.children(recursive=True)) for each in process.net_connections()
    ]
    hosts = {
        address.ip.removeprefix("::ffff:")
        for each in sockets
        for address in (each.laddr, each.raddr)
        if address
    }
    assert hosts == {"127.0.0.1"}


def test_affinity_holds_unless_the_actor_is_busy(pool, tmp_path):
    homes = [{call(pool, "pid", affinity=key) for _ in range(5)} for key in (0, 1)]
    assert len(homes[0]) == len(homes[1]) == 1
    assert homes[0] != homes[1]

    async def scenario():
        task, _ = await occupy(pool, tmp_path, 0)
        assert {await pool.call("pid", affinity=0)} == homes[1]
        (tmp_path / "release").touch()
        assert {await task} == homes[0]

    asyncio.run(scenario())


def test_the_workers_exception_keeps_its_type_and_cause(pool):
    with pytest.raises(Refusal, match=r"^bad messages$") as caught:
        call(pool, "refuse")
    assert type(caught.value) is Refusal
    assert caught.value.parameter == "messages"
    assert repr(caught.value.__cause__) == "KeyError('role')"


@pytest.mark.parametrize("args", [("unpicklable",), ("variable", lambda: None)])
def test_what_cannot_travel_is_left_to_the_caller(pool, args):
    with pytest.raises(PoolUnavailable, match="pickled"):
        call(pool, *args)


def test_work_in_flight_is_bounded(pool, tmp_path):
    async def scenario():
        running = [(await occupy(pool, tmp_path, slot))[0] for slot in (0, 1)]
        waiting = [asyncio.create_task(pool.call("pid")) for _ in range(2 * WAITING_PER_ACTOR)]
        await asyncio.sleep(0)
        with pytest.raises(PoolUnavailable, match="full"):
            await pool.call("pid")
        (tmp_path / "release").touch()
        assert len(set(await asyncio.gather(*running, *waiting))) == 2

    asyncio.run(scenario())


def test_cancelling_stops_running_and_waiting_work(pool, tmp_path):
    async def scenario():
        (first, pid), (second, _) = [await occupy(pool, tmp_path, slot) for slot in (0, 1)]
        waiting = asyncio.create_task(pool.call("spin", tmp_path / "never", tmp_path / "release"))
        await asyncio.to_thread(wait_until, lambda: pool._waiting)
        waiting.cancel()
        await asyncio.to_thread(wait_until, lambda: not pool._waiting)
        first.cancel()
        await asyncio.wait([waiting, first])
        assert await asyncio.wait_for(pool.call("pid"), HANG_SECONDS) == pid
        assert not (tmp_path / "never").exists()
        (tmp_path / "release").touch()
        await second

    asyncio.run(scenario())


def test_a_late_cancel_does_not_hit_the_next_call(pool):
    async def scenario():
        for turn in range(300):
            task = asyncio.create_task(pool.call("pid", affinity=0))
            await asyncio.sleep(turn % 10 * 1e-4)
            task.cancel()
            assert await pool.call("variable", "FASTTOK_CACHE_MB", affinity=0) == "17"

    asyncio.run(scenario())


def test_a_dead_actor_is_replaced(pool, tmp_path):
    async def scenario():
        task, pid = await occupy(pool, tmp_path, 0)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(PoolUnavailable, match="died"):
            await task
        return pid, await pool.call("pid", affinity=0)

    dead, survivor = asyncio.run(scenario())
    wait_until(lambda: pool.live_actors == 2)
    assert call(pool, "pid", affinity=0) not in (dead, survivor)


def test_a_dead_head_is_replaced(pool):
    head = head_of(call(pool, "pid"))
    started = head.children(recursive=True)
    old_links = set(pool._links.values())
    head.kill()
    wait_until(lambda: not any(map(is_running, started)))
    wait_until(lambda: len(set(pool._links.copy().values()) - old_links) == 2)
    assert head_of(call(pool, "pid")) != head


def test_a_killed_server_leaves_nothing_behind(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment["TMPDIR"] = str(tmp_path)  # too long for Ray's sockets
    code = "from tests.ray.workers import *; started_pool(1); print(flush=True); time.sleep(600)"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout.readline() == b"\n"
            started = psutil.Process(server.pid).children(recursive=True)
            folder = Path(started[0].environ()["HOME"])
            assert folder.name.startswith("fasttok-")
            assert any(os.getpgid(process.pid) != started[0].pid for process in started)
            for process in started[1:]:
                process.suspend()  # as on a starved machine, none of Ray's processes can help
        finally:
            server.kill()
    wait_until(lambda: not is_running(started[0]))
    wait_until(lambda: not any(map(is_running, started)))  # a killed process takes a moment to end
    assert not folder.exists()


def test_the_pool_starts_under_uv_run(tmp_path):
    (tmp_path / "main.py").write_text(
        "import asyncio, os\n"
        "from tests.ray.workers import started_pool\n"
        "pool = started_pool(1)\n"
        "assert asyncio.run(pool.call('working_folder')) == os.getcwd()\n"
        "pool.close()\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment["PYTHONPATH"] = str(ROOT)
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    command = [uv, "run", "--offline", "--no-project", "--python", sys.executable, "main.py"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def test_a_worker_that_cannot_be_built_closes_the_pool(caplog, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    pool = ActorPool(lambda: int("no model"), 1)
    pool.start()
    wait_until(lambda: "could not load" in caplog.text)
    assert "no model" in caplog.text
    with pytest.raises(PoolUnavailable):
        call(pool, "pid")
    pool.close()

"""The local cluster, used from a script and from a notebook, and `map_unordered`."""

import asyncio
import itertools
import json
import threading

import psutil
import pytest
from distributed import Client

import lsth_pipeline as lsth
from cluster.harness import SAMPLES, SMALL_SPEC, TIMEOUT_SECONDS, get_listening_hosts
from lsth_pipeline.cluster.futures import MIN_IN_FLIGHT, map_unordered
from lsth_pipeline.errors import InputError

SCRIPT = f"""
import json, logging, os, ssl, sys
import dask, distributed, threadpoolctl
import lsth_pipeline as lsth
from lsth_pipeline import estimate

def get_settings():
    return repr([
        dict(os.environ), dask.config.config, sys.path, sys.getswitchinterval(),
        [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        logging.getLogger("distributed").level, logging.getLogger().handlers,
        distributed.client._get_global_client(), ssl.SSLContext.sslsocket_class,
    ])

print("started", file=sys.stderr)
threadpoolctl.threadpool_limits(2)
before = get_settings()
options = dict(samples={SAMPLES}, progress=False, **{SMALL_SPEC})
ids = [estimate(workers=count, **options).id for count in (None, 1, 3)]
print(json.dumps([ids, before, get_settings()]))
"""


def test_script_gets_same_prior_for_any_worker_count_and_keeps_settings(
    processes, tmp_path, expected_prior
):
    (tmp_path / "script.py").write_text(SCRIPT)
    (temporary_directory := tmp_path / "temporary_directory").mkdir()
    script = processes.start_python("script.py", env={"TMPDIR": str(temporary_directory)})
    assert script.wait(TIMEOUT_SECONDS) == 0, script.read_stderr()
    ids, before, after = json.loads(script.read_stdout())
    assert ids == [expected_prior.id] * 3
    assert before == after
    assert script.read_stderr() == "started\n"
    assert not list(temporary_directory.iterdir())


def test_estimate_works_inside_running_event_loop(estimate_prior, expected_prior):
    async def run_cell():
        return estimate_prior(client=None, progress=True)

    assert asyncio.run(run_cell()).id == expected_prior.id


def test_scheduler_listens_on_loopback_and_requires_tls(client):
    assert get_listening_hosts(psutil.Process()) == {"127.0.0.1"}
    with pytest.raises(OSError, match=r"Connection reset|closed|Timed out"):
        Client(client.scheduler.address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)


def test_map_pairs_each_item_with_its_output(client):
    assert dict(map_unordered(client, lambda x: x * x, range(80))) == {x: x * x for x in range(80)}
    assert list(map_unordered(client, abs, [])) == []


def test_map_consumes_items_lazily(client):
    items = itertools.count()
    outputs = map_unordered(client, abs, items)
    next(outputs)
    outputs.close()
    assert next(items) == MIN_IN_FLIGHT + 3
    assert client.status == "running"


def test_client_remains_usable_after_map_is_closed_early(client):
    for output_count in 6 * [1, 2, 3, 5, 8]:
        outputs = map_unordered(client, abs, itertools.count())
        assert len(list(itertools.islice(outputs, output_count))) == output_count
        outputs.close()
    assert client.submit(abs, -1).result() == 1


def test_map_propagates_task_exception(client):
    with pytest.raises(ZeroDivisionError):
        list(map_unordered(client, lambda x: 1 / x, [1, 0]))


def test_map_rejects_unpicklable_item(client):
    with pytest.raises(InputError, match="cannot be sent"):
        list(map_unordered(client, abs, [threading.Lock()]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workers": 0}, "workers must be at least 1"),
        ({"workers": 2, "client": "tcp://127.0.0.1:1"}, "workers=2 .* cannot be combined"),
        ({"client": 8786}, "not int"),
    ],
)
def test_estimate_rejects_invalid_cluster_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        lsth.estimate(**SMALL_SPEC, **arguments)


def test_estimate_rejects_closed_client(client, estimate_prior):
    with Client(client.cluster, set_as_default=False) as closed_client:
        pass
    with pytest.raises(InputError, match="client is closed"):
        estimate_prior(client=closed_client)

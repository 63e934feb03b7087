import logging
from contextlib import closing

import pytest

import lsth_pipeline as lsth
from cluster.harness import SAMPLES, SMALL_SPEC, ProcessManager


@pytest.fixture
def processes(tmp_path):
    with closing(ProcessManager(tmp_path)) as manager:
        yield manager


@pytest.fixture(scope="session")
def estimate_prior(client):
    """Return a function that estimates the small prior, by default on the shared cluster."""

    def run_estimate(store=None, samples=SAMPLES, **overrides):
        options = SMALL_SPEC | {"client": client, "progress": False} | overrides
        return lsth.estimate(store=store, samples=samples, **options)

    return run_estimate


@pytest.fixture(scope="session")
def expected_prior(estimate_prior):
    """Return the small prior, estimated without any fault."""
    return estimate_prior()


@pytest.fixture
def package_log(caplog, monkeypatch):
    """Capture the package's log, even if an earlier command has configured its logger."""
    logger = logging.getLogger("lsth_pipeline")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return caplog

"""Runs a grid of independent trials on Dask, and resumes it from a store."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from lsth_pipeline.cluster.futures import map_unordered
from lsth_pipeline.cluster.settings import use_single_blas_thread
from lsth_pipeline.report.progress import show_progress
from lsth_pipeline.store.trials import TrialRecord, TrialStore, compute_trial_id

if TYPE_CHECKING:
    from distributed import Client

type Key = dict[str, Any]
type RunTrial = Callable[[Key], dict[str, Any]]


class TrialGrid:
    """The trials that `keys` identify, of which those in `store` are already finished.

    Args:
        keys: The parameters of each trial, as JSON values. A trial depends on no other.
        store: Receives each trial as it finishes; None keeps the trials only in memory.

    Attributes:
        stored_trials: The trials that `store` held, including those of other grids.
    """

    def __init__(self, keys: Iterable[Key], store: TrialStore | None) -> None:
        self._keys = {compute_trial_id(key): key for key in keys}
        self._store = store
        self.stored_trials = list(store.read_all()) if store else []
        self._finished = {compute_trial_id(trial.key): trial for trial in self.stored_trials}

    def list_missing(self) -> list[Key]:
        """Return the keys of the unfinished trials."""
        return [key for trial_id, key in self._keys.items() if trial_id not in self._finished]

    def list_trials(self) -> list[TrialRecord]:
        """Return the record of each key, in order. Every trial must be finished."""
        return [self._finished[trial_id] for trial_id in self._keys]

    def show_progress(self, enabled: bool) -> AbstractContextManager[Callable[[int], None]]:
        """Return a context that reports the finished trials, and yields `advance` for `run`."""
        total = len(self._keys)
        return show_progress("Running trials", total - len(self.list_missing()), total, enabled)

    def run(
        self,
        run_trial: RunTrial,
        keys: Sequence[Key],
        client: Client,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Call `run_trial` for each of `keys` on the workers, and `record` its JSON outputs."""
        with closing(map_unordered(client, partial(_run_on_worker, run_trial), keys)) as results:
            for key, outputs in results:
                self.record(key, outputs)
                advance(1)

    def record(self, key: Key, outputs: dict[str, Any]) -> None:
        """Mark the trial `key` as finished, and store its `outputs`."""
        trial = self._finished[compute_trial_id(key)] = TrialRecord(key, outputs)
        if self._store:
            self._store.write(trial)


def _run_on_worker(run_trial: RunTrial, key: Key) -> dict[str, Any]:
    with use_single_blas_thread():  # The outputs then do not depend on the worker's core count.
        return run_trial(key)

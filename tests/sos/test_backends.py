"""The choice of an SDP back end, and an interrupted solve."""

import os
import signal
import threading

import cvxpy as cp
import numpy as np
import pytest
import scs

from lsth_pipeline.sos import backends


def test_auto_avoids_mosek_for_large_block(monkeypatch):
    monkeypatch.setattr(backends, "is_mosek_licensed", lambda: True)
    assert backends.choose_backend("auto", 30) == "mosek"
    assert backends.choose_backend("auto", 30 + 30 * 30) == "scs"


def test_licence_for_linear_problems_is_not_used(monkeypatch):
    mosek = pytest.importorskip("mosek")

    def solve_if_linear(problem, solver):
        if not problem.is_lp():
            raise mosek.Error(mosek.rescode.err_license_feature, "The feature is not licensed.")

    monkeypatch.setattr(cp.Problem, "solve", solve_if_linear)
    assert not backends.is_mosek_licensed.__wrapped__()


def test_interrupt_during_scs_solve_propagates(monkeypatch):
    weights = np.random.default_rng(0).normal(size=(60, 60))
    matrix = cp.Variable((60, 60), PSD=True)
    problem = cp.Problem(cp.Maximize(cp.trace(weights @ matrix)), [cp.diag(matrix) == 1])
    stop_event, solve = threading.Event(), scs.solve

    def send_interrupts():
        while not stop_event.wait(0.05):
            os.kill(os.getpid(), signal.SIGINT)

    def solve_with_interrupts(*args, **kwargs):
        # Python ignores the signals, so only SCS's own handler can report them.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        thread = threading.Thread(target=send_interrupts)
        thread.start()
        try:
            return solve(*args, **kwargs)
        finally:
            stop_event.set()
            thread.join()
            signal.signal(signal.SIGINT, previous_handler)

    monkeypatch.setattr(scs, "solve", solve_with_interrupts)
    with pytest.raises(KeyboardInterrupt):
        backends.solve_sdp(problem, "scs", accuracy=0)

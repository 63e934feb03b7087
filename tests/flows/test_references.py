"""A catalogue that keeps a reference prior, and an inbox of tables."""

import numpy as np

import lsth_pipeline as lsth
from lsth_flows.catalogue import ReferenceEntry, keep_catalogue
from lsth_flows.inbox import solve_inbox
from lsth_flows.settings import Settings


def test_inbox_screens_tables_against_the_catalogue(api, tmp_path):
    trusted, batch = np.split(np.random.default_rng(0).standard_normal((260, 8)), [200])
    batch[:3, 0] += 20
    (inbox := tmp_path / "inbox").mkdir()
    np.save(tmp_path / "trusted.npy", trusted)
    np.save(inbox / "batch.npy", batch)
    entry = ReferenceEntry(reference=str(tmp_path / "trusted.npy"), n=60, samples=25)
    keep_catalogue(str(tmp_path / "priors"), [], references=[entry])
    settings = Settings(0.06, prior=str(tmp_path / "priors" / "reference-trusted-n60.zarr"))
    [row] = solve_inbox(str(inbox), str(tmp_path / "results"), settings, settle_seconds=0)
    assert lsth.open_result(row["saved"]).corrupted.tolist() == [0, 1, 2]
    assert lsth.verify(inbox / "batch.npy", row["saved"], tmp_path / "priors")

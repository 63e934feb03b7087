"""The experiment flow, on a real Prefect server."""

import pytest

import lsth_pipeline as lsth


def test_experiment_flow_stores_trials_and_publishes_means(read_latest_table, tmp_path):
    from lsth_flows.experiment import run_experiment_flow

    store = str(tmp_path / "grid.zarr")
    parameters = {"methods": ["amp"], "trials": 2}
    means = run_experiment_flow(store, [40, 60], **parameters)
    assert means == lsth.inspect(store).to_dict()["means"]
    assert [row["n"] for row in read_latest_table("lsth-experiment")] == ["40", "60"]
    with pytest.raises(lsth.InputError, match="seed is 0 there"):
        run_experiment_flow(store, 40, seed=1, **parameters)

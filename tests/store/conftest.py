from cluster.conftest import estimate_prior, expected_prior, package_log, processes  # noqa: F401

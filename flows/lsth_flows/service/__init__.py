"""`lsth serve`: a Prefect server and a worker for the scheduled flows.

This package's prefect.yaml is a symbolic link to deploy/prefect.yaml, so the wheel includes it.
"""

"""The flows' runtime: Prefect's server, and wrappers for its flows, tasks and artifacts."""

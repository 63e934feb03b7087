"""`lsth status`, `retry` and `prune`. They use only a service's files, never its server."""

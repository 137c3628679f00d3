"""Reaching a running job: an interactive shell, an executor's worker, `exec` and `tail`."""

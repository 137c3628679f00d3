"""Python functions on a pool's machines. executor.py is the entry, and scheduler.py has the decisions."""

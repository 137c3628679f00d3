"""Whether this process is the `pycondor` command, or somebody's program that uses the API."""

is_command = False

"""Makes HTCondor's Python modules importable from the folder that `pycondor shims` writes."""

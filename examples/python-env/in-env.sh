#!/bin/sh
# Runs Python, with these arguments, in the conda environment that pack.sh made.
set -eu
env=$_CONDOR_SCRATCH_DIR/env
if [ ! -d "$env" ]; then # After a checkpoint it is still there.
  mkdir "$env"
  tar -xzf env.tar.gz -C "$env" --no-same-owner
  "$env/bin/python" "$env/bin/conda-unpack"
fi
export PATH="$env/bin:$PATH" PYTHONNOUSERSITE=1
exec python "$@" # So that signals reach Python itself.

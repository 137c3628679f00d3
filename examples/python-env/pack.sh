#!/bin/sh
# Packs a conda environment, with its own Python, into env.tar.gz, which in-env.sh unpacks on a job's machine.
# It needs micromamba. For pip's packages, set python_environment instead, as eigen.sub does.
set -eu
case ${1-} in
*.yml | *.yaml) ;;
*)
  echo "Usage: $0 environment.yml. For a requirements file, set python_environment in the submit file." >&2
  exit 2
  ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

micromamba create --quiet --yes --prefix "$work/env" --file "$1"
micromamba create --quiet --yes --prefix "$work/tools" --channel conda-forge conda-pack
"$work/tools/bin/conda-pack" --quiet --prefix "$work/env" --output "$work/env.tar.gz"
mv "$work/env.tar.gz" .

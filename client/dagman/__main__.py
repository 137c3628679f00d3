"""The entry point of a DAG's job."""

import os
import sys

from ...config.pinning import unpin
from .as_job import main

unpin(os.environ)  # Its scripts and jobs may outlast the node's copy of pycondor.
sys.exit(main(sys.argv[1]))

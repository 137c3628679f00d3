import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "python"
OUTPUTS = {
    "binding.py": "red exited with 0: RED\ngreen exited with 0: GREEN\nblue exited with 0: BLUE\n",
    "executor.py": "9592 primes below 100000\nThe call raised ZeroDivisionError\n",
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_the_example_runs(pool, name):
    finished = subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, OUTPUTS[name], "")

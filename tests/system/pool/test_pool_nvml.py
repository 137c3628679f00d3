"""The search for GPUs, against a stand-in for NVIDIA's library."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not subprocess.getoutput("command -v gcc"), reason="needs gcc")
def test_gpus_are_found_through_nvml(new_node, user_of, tmp_path):
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    node = new_node()
    node.environment["LD_LIBRARY_PATH"] = str(tmp_path)
    user = user_of(node.start())
    wishes = {"gpus_minimum_memory": "10GB", "gpus_minimum_capability": 8.6, "gpus_minimum_runtime": "12.4"}
    user.run("echo $CUDA_VISIBLE_DEVICES $_CONDOR_AssignedGPUs", request_gpus=1, **wishes)
    assert user.read("out") == "GPU-00000002-aaaa GPU-00000002\n" and node.complaints() == []

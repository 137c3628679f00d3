"""A HIBERNATION_PLUGIN: the host drops every packet, until its adapter sees the magic one for its address.

It notes the state and that packet in the file that SLEEP_RECORD names.
"""

import json
import os
import socket
import subprocess
import sys
import time

EVERY_PROTOCOL = 3
SHORTEST_SLEEP_S = 3.1  # A quicker plugin is taken to have only asked for sleep.
SILENCE = """table inet asleep {
    chain in { type filter hook input priority 0; iifname != lo drop; }
    chain out { type filter hook output priority 0; oifname != lo drop; }
}"""


def nft(script):
    subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True, env={"PATH": "/usr/sbin:/sbin"})


began = time.monotonic()
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(EVERY_PROTOCOL)) as adapter:
    adapter.bind(("eth0", 0))
    nft(SILENCE)
    while b"\xff" * 6 + adapter.getsockname()[4] * 16 not in (frame := adapter.recv(65536)):
        pass
with open(os.environ["SLEEP_RECORD"], "a") as record:
    print(json.dumps({"words": sys.argv[1:], "frame": frame.hex()}), file=record)
time.sleep(max(0, began + SHORTEST_SLEEP_S - time.monotonic()))
nft("delete table inet asleep")

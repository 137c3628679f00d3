#!/usr/bin/python3
"""Counts on its standard output, and runs any Python that appears in the file `order`."""

import itertools
import os
import time

for count in itertools.count():
    print(count, flush=True)
    if os.path.exists("order"):
        with open("order") as file:
            order = file.read()
        exec(order)
        os.unlink("order")
    time.sleep(0.02)

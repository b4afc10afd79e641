"""Measure the labelling page's latency in a repair: python benchmarks/page.py [override ...]

A scripted client sends one random label per second, and reports its waits for the next pair.
"""

import random
import subprocess
import sys
import tempfile
import time

import httpx

LABEL_COUNT = 40
POLL_INTERVAL_SECONDS = 0.15  # the same as the page's
LABELLER = {"labeller": "timer"}


def wait_for_query_id(client):
    while not (pairs := client.post("lease", json=LABELLER).json()["pairs"]):
        time.sleep(POLL_INTERVAL_SECONDS)
    return pairs[0]["id"]


with tempfile.TemporaryDirectory() as output_directory:
    command = ["prefworld-renew", "teacher=human", f"output_dir={output_directory}", *sys.argv[1:]]
    start_time = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        base_url, token = process.stdout.readline().decode().split()[-1].split("?token=")
        print(f"server started after {time.monotonic() - start_time:.1f} s")
        client = httpx.Client(base_url=base_url, params={"token": token}, trust_env=False)
        latencies = []
        for _ in range(LABEL_COUNT):
            query_id = wait_for_query_id(client)
            latencies.append(time.monotonic() - start_time)
            time.sleep(1)
            choice = random.choice(["only_left", "only_right"])
            client.post("answer", json=LABELLER | {"id": query_id, "choice": choice, "seconds": 1})
            start_time = time.monotonic()
        print(
            f"first query after {latencies[0]:.1f} s; longest later wait {max(latencies[1:]):.2f} s"
        )
        process.kill()

"""Time prefworld's components and commands, and any peer implementation, on the local device.

    python benchmarks/speed.py [--speed fast] [--keep NAME] [regular expression for the cases]

A peer runs eagerly, at prefworld's matmul precision. It is omitted at speeds that compile.
"""

import argparse
import json
import logging
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from cases import CASES, COMMANDS
from floor import measure_cost, measure_peak_rates, measure_seconds
from tables import SPEED, timings

from prefworld.evaluation import format_table
from prefworld.trainers.acceleration import reduced_matmul_precision
from prefworld.trainers.hardware import describe_hardware, detect_fastest_speed, select_device
from prefworld.trainers.speeds import SPEEDS


def measure_median_ms(calls, device):
    """The median time of each of ``calls``, which are interleaved so that noise affects all."""
    repeats = [max(int(0.1 / measure_seconds(call, device)), 1) for call in calls]
    times = [
        [measure_seconds(call, device, count) for call, count in zip(calls, repeats, strict=True)]
        for _ in range(5)
    ]
    return [1000 * statistics.median(column) for column in zip(*times, strict=True)]


def time_case(make_call, make_peer_call, device, speed, peak_rates):
    """The result row of one of ``CASES``. ``make_peer_call`` may be None."""
    torch.manual_seed(0)
    torch.compiler.reset()
    cost, is_cuda = measure_cost(make_call(device, "eager")), device.type == "cuda"
    if is_cuda:
        torch.cuda.reset_peak_memory_stats()
    with reduced_matmul_precision(speed):
        calls = [make_call(device, speed)]
        warm_up_count = 5 if is_cuda else 1
        warm_up_seconds = warm_up_count * measure_seconds(calls[0], device, warm_up_count)
        peak_bytes = torch.cuda.max_memory_allocated() if is_cuda else cost.peak_bytes
        if make_peer_call and not SPEEDS[speed].compile:
            calls.append(make_peer_call(device))
        calls[-1]()  # warms up the peer, if there is one
        times = dict(zip(("ms", "peer_ms"), measure_median_ms(calls, device), strict=False))
    flop_rate, byte_rate = peak_rates
    roofline_ms = 1000 * max(cost.flop_count / flop_rate, cost.bytes_read / byte_rate)
    return times | {
        "floor_ms": roofline_ms,
        "peak_mb": peak_bytes / 1e6,
        "warm_up_s": warm_up_seconds,
    }


def time_command(name, overrides, device):
    """Time the command ``name`` from start to exit, in a subprocess and at its default speed."""
    code = f"from prefworld.trainers.commands.{name}_command import main; main()"
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [*overrides.split(), f"device={device}", f"output_dir={output_directory}"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", code, *arguments], stdout=subprocess.DEVNULL, check=True
        )
        elapsed = time.perf_counter() - start
        final = json.loads(Path(output_directory, "metrics.json").read_bytes())["final"]
    result = final["success" if name == "ubp2" else "exact_match"]
    return {"overrides": overrides, "seconds": elapsed, "result": result}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--speed", choices=SPEEDS, help="by default that of a long run")
    parser.add_argument("--device", type=select_device, default="auto")
    parser.add_argument("--keep", help="the name of a result file to write")
    options = parser.parse_args()
    logging.getLogger("tensordict").setLevel(logging.WARNING)
    device, speed = options.device, options.speed or detect_fastest_speed(options.device)

    with reduced_matmul_precision(speed):
        dtype = torch.bfloat16 if SPEEDS[speed].bfloat16 else torch.float32
        peak_rates = measure_peak_rates(device, dtype)
    rows = {}
    for name in filter(re.compile(options.only).search, [*CASES, *COMMANDS]):
        if name in CASES:
            rows[name] = time_case(*CASES[name], device, speed, peak_rates)
        else:
            rows[name] = time_command(*COMMANDS[name], device)
        print(name, rows[name], file=sys.stderr, flush=True)

    description = f"{describe_hardware(device)}, torch {torch.__version__}, speed={speed}"
    print(f"\n{description}: {peak_rates[0] / 1e12:.3g} TFLOP/s, {peak_rates[1] / 1e9:.0f} GB/s")
    print(f"\n{format_table(timings(rows))}")
    if options.keep:
        record = {"about": description, "only": options.only, "rows": rows}
        (SPEED / f"{options.keep}.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Record examples/memory.py on three seeds: python benchmarks/memory.py"""

import json
import runpy
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent

if __name__ == "__main__":
    example, tables = BENCHMARK_DIRECTORY.parent / "examples" / "memory.py", []
    for seed in range(3):
        sys.argv = [str(example), str(seed)]
        tables.append(runpy.run_path(str(example))["table"])
    (BENCHMARK_DIRECTORY / "results" / "memory.json").write_text(json.dumps(tables) + "\n")

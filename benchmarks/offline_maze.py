"""Record examples/offline_maze.py, on two mazes: python benchmarks/offline_maze.py"""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent

if __name__ == "__main__":
    example, records = BENCHMARK_DIRECTORY.parent / "examples" / "offline_maze.py", []
    for maze, seed in product(("UMaze", "Medium"), range(3)):
        output_directory = Path("runs", "offline-maze", f"{maze}-{seed}")
        overrides = f"env.maze={maze} seed={seed} threads=1 output_dir={output_directory}".split()
        subprocess.run([sys.executable, example, *overrides], check=True)
        records.append({"maze": maze} | json.loads((output_directory / "metrics.json").read_text()))
    (BENCHMARK_DIRECTORY / "results" / "offline-maze.json").write_text(json.dumps(records) + "\n")

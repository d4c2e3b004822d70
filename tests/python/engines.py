"""Running the examples, and a Dask cluster to run them on."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
QUIET = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
DASK = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name.partition(".")[0] in {absent}:
            raise ModuleNotFoundError(f"No module named {{name!r}}")
sys.meta_path.insert(0, Absent())
from dask.__main__ import main
main()
"""


def start_example(name, *arguments, cwd, env=None):
    command = [sys.executable, EXAMPLES / name, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command, cwd=cwd, env=os.environ | QUIET | (env or {}), text=True, **pipes
    )


def finish_example(process):
    """Checks that the models came home as the script's class, and returns their accuracies."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, output + errors
    assert set(re.findall(r" is \S+=(\w+)", output)) == {"True"}
    accuracies = [float(number) for number in re.findall(r"^accuracy .*: (\S+)", output, re.M)]
    assert min(accuracies) > 0.4
    return accuracies, output


class Cluster(contextlib.ExitStack):
    """On loopback, each process in a folder of its own. The scheduler cannot import torch."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._file = folder / "scheduler.json"
        options = ["--host=127.0.0.1", "--port=0", "--dashboard-address=127.0.0.1:0"]
        scheduler = self._start("scheduler", {"torch", "torchvision"}, "scheduler", *options)
        while not (self._file.exists() and self._file.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(self._file.read_text())["address"]

    def add_worker(self, name, *options):
        common = [
            "--host=127.0.0.1",
            "--no-nanny",
            "--nthreads=1",
            "--dashboard-address=127.0.0.1:0",
        ]
        return self._start(name, {"nothing"}, "worker", f"--name={name}", *common, *options)

    def _start(self, name, absent, *arguments):
        home = self._folder / name
        home.mkdir()
        command = [sys.executable, "-c", DASK.format(absent=absent), *arguments, "--no-dashboard"]
        log = self.enter_context(open(home / "log", "w"))  # noqa: SIM115
        process = subprocess.Popen(
            [*command, f"--scheduler-file={self._file}"],
            cwd=home,
            env=os.environ | QUIET,
            stderr=log,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

"""Prints a Markdown table of what the benchmarks ran on."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

PACKAGES = ["torch", "safetensors", "cloudpickle", "distributed", "tensorizer", "ztensor"]
PACKAGES += ["zipnn", "blosc2"]


def main() -> None:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = {
        "Processor": models[0] if models else platform.machine(),
        "CPUs": len(os.sched_getaffinity(0)),
        "Memory, GB": round(memory / 1e9),
        "System": platform.platform(),
        "Python": f"v{platform.python_version()}",
    }
    for package in PACKAGES:
        for found in importlib.metadata.distributions(name=package):
            facts.setdefault(package, f"v{found.version}")
    print("| Machine | Value |\n|---|---|")
    for name, value in facts.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()

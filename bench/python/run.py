"""Times sealift's Python interface beside its peers, and prints a Markdown table."""

import argparse
import ctypes
import gc
import mmap
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cases import CASES, LIBC, UNREPEATED, Contest, huge_pages

ROOM = 3 << 29  # The new memory and page cache that one run may need.


def reclaim(size: int) -> None:
    """A hypervisor may take back the memory that its guest has freed, and whoever touches it next
    pays 50 times the usual price. This pays it for the next `size` bytes."""
    with huge_pages(size) as memory:
        memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


def forget_huge_pages() -> None:
    """sealift asks for huge pages on what it fills. On the heap, that advice outlives the tensors,
    and would serve the next contender, which in a process of its own gets none."""
    if "[madvise]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        return
    for bounds in re.findall(r"^(\w+)-(\w+) .*\[heap\]", Path("/proc/self/maps").read_text(), re.M):
        start, end = (int(bound, 16) for bound in bounds)
        LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_NOHUGEPAGE)


def seconds(work: Callable[[], object], room: int, repeats: bool = True) -> float:
    """Starts with no spare memory, like a new process, and repeats the work until 20 ms have
    passed. Freeing the last result is not timed."""
    gc.collect()
    LIBC.malloc_trim(0)
    forget_huge_pages()
    reclaim(room)
    calls, elapsed, start = 0, 0.0, time.perf_counter()
    while calls == 0 or (repeats and elapsed < 0.02):
        result = work()
        calls, elapsed = calls + 1, time.perf_counter() - start
    del result
    return elapsed / calls


def room_for(size: int) -> int:
    """For work on `size` bytes, in whole huge pages."""
    return (3 * size >> 21) + 64 << 21


def medians(
    contest: Contest, rounds: int, room: int = ROOM, repeats: bool = True
) -> dict[str, float]:
    """The contenders take turns, so that a slow spell of the machine is shared."""
    for warm_up in contest.values():
        warm_up()
    times: dict[str, list[float]] = {name: [] for name in contest}
    for _ in range(rounds):
        for name, work in contest.items():
            times[name].append(seconds(work, room, repeats))
    return {name: statistics.median(taken) for name, taken in times.items()}


def peak_megabytes(work: Callable[[], object]) -> float:
    def resident(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident("VmRSS")
    work()
    return (resident("VmHWM") - before) * 1024 / 1e6


def main() -> None:
    # They add their cases. Not at the top, since other scripts use this one's timing without them.
    import checkpoints  # noqa: F401
    import dask_cases  # noqa: F401

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names have one of these")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("| Work | sealift, ms | Peer | Peer, ms | Ratio |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        if options.words and not any(word in name for word in options.words):
            continue
        with tempfile.TemporaryDirectory(dir=".") as folder:
            times = medians(case(Path(folder)), options.rounds, ROOM, name not in UNREPEATED)
        ours = times.pop("sealift")
        for peer, theirs in times.items():
            row = (name, f"{ours * 1e3:.3g}", peer, f"{theirs * 1e3:.4g}", f"{theirs / ours:.2f}")
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()

"""What the commands share: statuses, pipes, terminals and memory. Also verify."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios

import pytest
import safetensors.torch
import torch

import sealift
from command import (
    COMMAND,
    DAMAGED,
    IO,
    UNCHECKED,
    UNSUPPORTED,
    USAGE,
    complaint,
    needs_command,
    printed,
    run,
)
from support import mlp

pytestmark = needs_command


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sealift.save({"model": mlp(), "large": torch.rand(400_000)}, "a.slift")


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def shown(terminal, wait=0.0):
    return os.read(terminal[0], 1 << 16) if select.select(terminal[:1], [], [], wait)[0] else b""


def test_help_and_version():
    assert printed("--version") == f"sealift {sealift.__version__}\n"
    assert "Exit status" in printed("--help")
    assert "--codec" in printed("convert", "--help")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("", "give a command"),
        ("insepct a.slift", "insepct"),
        ("inspect", "required"),
        ("inspect a.slift --at modle", "nothing named 'modle'; it has 'model'"),
        ("diff - -", "only once"),
        ("convert a.slift b.slift --codec lz4", "lz4"),
        ("convert a.slift b.pt", "--to"),
        ("convert a.slift b.safetensors --codec zstd", "no codecs"),
        ("convert a.slift b.slift --at model", "converted whole"),
    ],
)
def test_a_mistake_in_the_arguments(arguments, problem):
    assert problem in complaint(*arguments.split(), status=USAGE)
    assert os.listdir() == ["a.slift"]


@pytest.mark.parametrize("form", ["inspect {}", "verify {}", "diff a.slift {}", "convert {} -"])
def test_each_kind_of_bad_input_has_its_status(form, tmp_path):
    torch.save({}, "b.pt")
    (tmp_path / "short").write_bytes((tmp_path / "a.slift").read_bytes()[:-100])
    for name, status, problem in [
        ("absent", IO, "absent: opening the file failed: No such file"),
        (".", IO, "Is a directory"),
        ("b.pt", DAMAGED, "b.pt: the input is not a sealift message: it is a zip archive"),
        ("short", DAMAGED, "short: the message is cut short"),
        ("-", DAMAGED, "standard input: "),
    ]:
        assert problem in complaint(*form.format(name).split(), status=status, input=b"")


@pytest.mark.parametrize("codec", ["none", "zstd", "float"])
def test_damage_is_found_and_named_and_the_output_is_kept(codec, tmp_path):
    sealift.save({"small": torch.ones(3), "large": torch.rand(400_000)}, "b.slift", codec=codec)
    data = bytearray((tmp_path / "b.slift").read_bytes())
    data[-5000] ^= 1
    (tmp_path / "bad.slift").write_bytes(data)
    done = run("verify", "bad.slift", "b.slift", status=DAMAGED)
    assert done.stdout == b"b.slift: OK\n"
    assert b"bad.slift: tensor 'large' is damaged" in done.stderr
    run("verify", "-", input=data, status=DAMAGED)
    run("diff", "bad.slift", "bad.slift", status=DAMAGED)
    before = (tmp_path / "a.slift").read_bytes()
    for kind in ("sealift", "safetensors"):
        run("convert", "bad.slift", "a.slift", "--to", kind, status=DAMAGED)
        assert (tmp_path / "a.slift").read_bytes() == before
    assert "large: float32 [400000]" in printed("inspect", "bad.slift")


def test_verify_does_not_vouch_for_what_has_no_checksums():
    sealift.save(mlp(), "b.slift", checksum=False)
    safetensors.torch.save_file(mlp().state_dict(), "c.safetensors")
    lines = printed("verify", "a.slift", "b.slift", "c.safetensors", status=UNCHECKED).splitlines()
    assert [line.split(": ")[1] for line in lines] == ["OK", "UNCHECKED", "UNCHECKED"]
    assert "could not be checked" in complaint("convert", "b.slift", "d.slift")


def test_pipes_and_redirections(tmp_path):
    data = (tmp_path / "a.slift").read_bytes()
    coded = run("convert", "-", "-", "--codec", "float", input=data).stdout
    assert len(coded) < len(data)
    assert run("convert", "-", "-", input=coded).stdout == data
    assert printed("verify", "-", input=coded) == "standard input: OK\n"
    assert "codec float" in printed("inspect", "-", input=coded)
    flat = run("convert", "-", "-", "--to", "safetensors", input=coded).stdout
    assert "large: float32" in printed("inspect", "-", input=flat)
    run("diff", "-", "a.slift", input=flat)
    no_room = os.environ | {"TMPDIR": "absent"}
    assert "TMPDIR" in complaint("verify", "-", input=data, env=no_room, status=IO)
    with open("a.slift", "rb") as file:
        run("verify", "-", stdin=file, env=no_room)
    assert os.listdir() == ["a.slift"]


@pytest.mark.parametrize("arguments", ["inspect a.slift", "convert a.slift -"])
def test_a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "restore_signals": False, "status": -signal.SIGPIPE}
    assert complaint(*arguments.split(), **options) == ""
    os.close(writer)
    if os.path.exists("/dev/full"):
        with open("/dev/full", "wb") as full:
            assert "No space" in complaint(*arguments.split(), stdout=full, status=IO)


def test_a_terminal_is_neither_given_nor_asked_for_binary(terminal):
    theirs = terminal[1]
    assert "terminal" in complaint("convert", "a.slift", "-", stdout=theirs, status=USAGE)
    by_name = [os.ttyname(theirs), "--to", "sealift"]
    assert "terminal" in complaint("convert", "a.slift", *by_name, status=USAGE)
    assert "terminal" in complaint("inspect", "-", stdin=theirs, status=USAGE)
    assert shown(terminal) == b""


def test_a_wrapped_line_cannot_pass_for_another(terminal):
    fcntl.ioctl(terminal[1], termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
    sealift.save({"é" + " " * 54 + "Ties": 1}, "b.slift")
    run("inspect", "b.slift", stdout=terminal[1])
    screen = b""
    while more := shown(terminal, 0.2):
        screen += more
    assert "  ~ Ties: 1" in screen.decode().splitlines()


def test_long_work_shows_progress_on_a_terminal_and_wipes_it(terminal):
    sealift.save(torch.zeros(1 << 24), "b.slift", codec="zstd")
    command = [COMMAND, "convert", "b.slift", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal[1]) as process:
        screen = b""
        while b"%" not in screen and process.stdout.read(1 << 18):  # A slow reader.
            screen += shown(terminal, 0.05)
        process.stdout.read()
    while more := shown(terminal, 0.2):
        screen += more
    assert screen.startswith(b"\rconverting ")
    assert b" of 67.1 MB (" in screen
    assert screen.endswith(b" \r")
    assert b"\n" not in screen


PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity, and counts in KiB")
@pytest.mark.parametrize(
    "arguments",
    [
        "verify b.slift",
        "diff b.slift b.slift",
        "convert b.slift - --codec float",
        "convert b.slift - --to safetensors",
    ],
)
def test_memory_does_not_grow_with_a_tensor(arguments):
    sealift.save({"transposed": torch.zeros(1 << 13, 1 << 13).T}, "b.slift", codec="zstd")
    two_cpus = "import os; os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:2])"
    command = [sys.executable, "-c", two_cpus + PEAK, COMMAND, *arguments.split()]
    assert int(subprocess.check_output(command)) < 128 << 10


def seconds(*arguments):
    """Of the processor, so that a busy machine doesn't matter."""
    before = os.times()
    run(*arguments)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def test_many_views_do_not_each_cost_as_much_as_their_storage():
    matrix = torch.rand(2500, 2000)
    sealift.save(list(matrix.T), "b.slift", codec="float")
    assert seconds("convert", "b.slift", "b.safetensors") < 2
    assert seconds("diff", "b.slift", "b.safetensors") < 2
    columns = safetensors.torch.load_file("b.safetensors")
    assert torch.equal(torch.stack([columns[str(i)] for i in range(2000)], 1), matrix)


def test_much_metadata_is_converted_in_linear_time():
    metadata = {f"key{i:06}": "" for i in range(100_000)}
    safetensors.torch.save_file({"a": torch.ones(1)}, "b.safetensors", metadata)
    assert seconds("convert", "b.safetensors", "c.safetensors") < 2


@pytest.mark.parametrize(
    "arguments", ["convert b.slift - --to safetensors", "diff b.slift b.slift"]
)
def test_a_small_file_whose_views_are_vast_is_refused_at_once(arguments):
    sealift.save(torch.ones(200_000).unfold(0, 100_000, 1), "b.slift")
    options = {"stdout": subprocess.DEVNULL, "status": UNSUPPORTED}
    assert "1024 times the 800000 bytes" in complaint(*arguments.split(), **options)

"""Other processes to test with. None shares the tests' folder, or another's."""

import os
import subprocess
import sys
import textwrap

import pytest

import sealift

SERVER = """
import sys, traceback, sealift
while True:
    try:
        function, args = sealift.load(sys.stdin.buffer, trusted=True)
        reply = sealift.dumps((True, function(*args)))
    except sealift.EndOfStreamError:
        break
    except Exception:
        reply = sealift.dumps((False, traceback.format_exc()))
    sys.stdout.buffer.write(reply)
    sys.stdout.buffer.flush()
"""


class Worker:
    """Calls functions in a fresh process, which cannot import the tests."""

    def __init__(self, folder, python=sys.executable):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([python, "-c", SERVER], cwd=folder, **pipes)

    def __call__(self, function, *args):
        self.process.stdin.write(sealift.dumps((function, args)))
        self.process.stdin.flush()
        succeeded, result = sealift.load(self.process.stdout, trusted=True)
        if not succeeded:
            pytest.fail(result, pytrace=False)
        return result

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    started = Worker(tmp_path_factory.mktemp("worker"))
    yield started
    started.close()


@pytest.fixture(scope="session")
def other_python():
    """Another minor version, with sealift and without torch."""
    return os.environ.get("SEALIFT_OTHER_PYTHON") or pytest.skip("SEALIFT_OTHER_PYTHON is not set")


@pytest.fixture
def other_worker(tmp_path_factory, other_python):
    started = Worker(tmp_path_factory.mktemp("other"), other_python)
    yield started
    started.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.slift"


@pytest.fixture
def script(tmp_path, path):
    """Runs code as a script in a folder of its own, with PATH defined, and returns its output."""

    def run(code, *, folder="sender", files=None, python=sys.executable, env=None):
        home = tmp_path / folder
        for name, text in {"main.py": code, **(files or {})}.items():
            head = f"import sealift; PATH = {str(path)!r}\n" if name == "main.py" else ""
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(head + textwrap.dedent(text))
        done = subprocess.run(
            [python, "-B", "main.py"],
            cwd=home,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


def _through_file(value, path, **options):
    sealift.save(value, path)
    return sealift.load(path, **options)


def _through_stream(value, path, **options):
    with open(path, "wb") as file:
        sealift.save(value, file, codec="zstd")
    with open(path, "rb") as file:
        return sealift.load(file, **options)


TRIPS = {
    "file": _through_file,
    "mapped": lambda value, path, **options: _through_file(value, path, mmap=True, **options),
    "stream": _through_stream,
    "bytes": lambda value, _, **options: sealift.loads(sealift.dumps(value), **options),
    "frames": lambda value, _, **options: sealift.deserialize(sealift.serialize(value), **options),
    "parcel": lambda value, _, **options: sealift.pack(value).open(),
}


@pytest.fixture(params=TRIPS)
def trip(request, path):
    """A round trip, by each entry point."""
    return lambda value, **options: TRIPS[request.param](value, path, **options)

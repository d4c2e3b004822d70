"""Runs the sealift command that CMake built."""

import json
import os
import subprocess

import pytest

COMMAND = os.path.join(os.environ.get("SEALIFT_BUILD", ""), "src/cli/sealift")
needs_command = pytest.mark.skipif(
    "SEALIFT_BUILD" not in os.environ, reason="SEALIFT_BUILD is not set"
)
DIFFERENT = UNCHECKED = 1
USAGE, DAMAGED, IO, UNSUPPORTED = 2, 3, 4, 5


def run(*arguments, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | options
    done = subprocess.run([COMMAND, *arguments], **options)
    assert done.returncode == status, (done.stderr, done.stdout and done.stdout[:2000])
    return done


def printed(*arguments, **options):
    return run(*arguments, **options).stdout.decode()


def complaint(*arguments, **options):
    return run(*arguments, **options).stderr.decode()


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)

"""Builds and installs the package as a user would, against Debian's libraries."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "bindings/python/sealift"
EXTENSION = "_core" + sysconfig.get_config_var("EXT_SUFFIX")
VERSION = (ROOT / "include/sealift/version.hpp").read_text().split('"')[1]
COMMAND = f"sealift-{VERSION}.data/scripts/sealift"
DEBIAN_FILES = {
    "libcli11-dev": Path("/usr/include/CLI/CLI.hpp"),
    "libflatbuffers-dev": Path("/usr/include/flatbuffers/flatbuffers.h"),
    "nlohmann-json3-dev": Path("/usr/include/nlohmann/json.hpp"),
    "libxxhash-dev": Path("/usr/include/xxhash.h"),
    "libzstd-dev": Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libzstd.a"),
}
MISSING = [name for name, file in DEBIAN_FILES.items() if not file.exists()]

pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs Debian's {', '.join(MISSING)}")
shares_the_wheel = pytest.mark.xdist_group("wheel")


def run(*command, cwd=None):
    """Returns the output of a command that sees neither the checkout nor conda's libraries."""
    hidden = ("PYTHONPATH", "CONDA_", "CMAKE_PREFIX_PATH", "GIT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel, which `build` makes from the sdist. CMake's folder is beside it."""
    dist = tmp_path_factory.mktemp("dist")
    options = ["--no-isolation", f"--outdir={dist}", f"-Cbuild-dir={dist / 'cmake'}"]
    run(sys.executable, "-m", "build", *options, ROOT, cwd=dist)
    (path,) = dist.glob("*.whl")
    return path


def check_installation(folder, *pip_arguments):
    """Installs into a new venv, imports the package without torch and runs the README with it."""
    venv, elsewhere = folder / "venv", folder / "elsewhere"
    python = venv / "bin/python"
    elsewhere.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", python, "install", *pip_arguments, cwd=elsewhere)

    (site,) = venv.glob("lib/python*/site-packages")
    installed = {path.name.partition("-")[0] for path in site.glob("*.dist-info")}
    assert installed == {"cloudpickle", "sealift"}
    origin = run(python, "-c", "import sealift._core as core; print(core.__file__)", cwd=elsewhere)
    assert Path(origin.strip()) == site / "sealift" / EXTENSION

    # Borrows this environment's torch, which is too large to download for each run.
    (site / "torch.pth").write_text(sysconfig.get_path("platlib"))
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    assert example, "README.md has no Python example"
    (elsewhere / "example.py").write_text(example[1])
    run(python, "example.py", cwd=elsewhere)
    run(venv / "bin/sealift", "convert", "run.slift", "small.slift", "--codec=float", cwd=elsewhere)
    assert "def forward" in run(venv / "bin/sealift", "inspect", "small.slift", cwd=elsewhere)


@shares_the_wheel
def test_builds_against_debians_libraries_without_boost_or_libtorch(wheel):
    cache = (wheel.parent / "cmake/CMakeCache.txt").read_text()
    assert dict(re.findall(r"^SEALIFT_(\w+):(?:FILE)?PATH=(.*)", cache, re.M)) == {
        "cli11_INCLUDE_DIR": "/usr/include",
        "flatbuffers_INCLUDE_DIR": "/usr/include",
        "json_INCLUDE_DIR": "/usr/include",
        "xxhash_INCLUDE_DIR": "/usr/include",
        "zstd_INCLUDE_DIR": "/usr/include",
        "zstd_LIBRARY": str(DEBIAN_FILES["libzstd-dev"]),
    }
    assert "Torch_DIR" not in cache


@shares_the_wheel
def test_holds_the_typed_package_and_the_command_and_nothing_else(wheel):
    sources = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    expected = {f"sealift/{name}" for name in [*sources, EXTENSION, "_core.pyi", "py.typed"]}
    expected.add(COMMAND)
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@shares_the_wheel
def test_has_the_headers_version_and_torch_only_as_an_extra(wheel):
    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(archive.read(f"sealift-{VERSION}.dist-info/METADATA"))
    needs = metadata.get_all("Requires-Dist")
    assert [need for need in needs if "extra ==" not in need] == ["cloudpickle>=3"]
    assert 'torch>=2.10; extra == "torch"' in needs


@shares_the_wheel
def test_needs_only_the_systems_libraries_and_exports_only_its_entry_point(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        extension = archive.extract(f"sealift/{EXTENSION}", tmp_path)
        command = archive.extract(COMMAND, tmp_path)
    for binary in (extension, command):
        dynamic = run("readelf", "--dynamic", binary)
        needed = set(re.findall(r"\(NEEDED\).*\[(lib[^.]+)", dynamic))
        assert {"libc"} <= needed <= {"libc", "libm", "libpthread", "libgcc_s", "libstdc++"}
        assert not re.search(r"\((RPATH|RUNPATH)\)", dynamic)
    assert run("nm", "--dynamic", "--defined-only", extension).split()[2::3] == ["PyInit__core"]


@shares_the_wheel
def test_installs_from_the_wheel(wheel, tmp_path):
    check_installation(tmp_path, wheel)


def test_installs_from_a_git_url(tmp_path):
    # A repository of its own, so that what is tested is the working tree and not the last commit.
    repository = tmp_path / "sealift.git"
    run("git", "init", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=ROOT)
    # pip fetches the build requirements here. The other tests cover the optimized build.
    unoptimized = "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0"
    check_installation(tmp_path, f"git+{repository.as_uri()}", unoptimized)

"""The manual's snippets. Python's and the command's are run here; C++'s are from the examples,
which the build runs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from engines import Cluster

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}

COMMON = """
import dataclasses, os, torch
torch.set_num_threads(1)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
"""
# For each page: what its snippets take for granted, and what must hold after them.
AROUND = {
    "README.md": ("", "model.load_state_dict(weights)"),
    "python.md": (
        """
class Vocabulary:
    def __init__(self, words): self.words = words
Settings = dataclasses.make_dataclass("Settings", ["rate"])
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
sealift.save({"model": model, "optimizer": optimizer, "scheduler": scheduler,
              "rng": torch.default_generator, "epoch": 4}, "run.slift")
""",
        """
assert first_epoch == 5
assert sealift.loads(sealift.dumps(Vocabulary(["a"]))).words == ["a"]
""",
    ),
    "checkpoints.md": (
        "dataset = torch.ones(100, 4)\ndef train(batch): model(batch).sum().backward()",
        "assert step == 20",
    ),
    "safetensors.md": (
        """
import safetensors.torch
safetensors.torch.save_file(model.state_dict(), "model.safetensors")
torch.save(model.state_dict(), "model.pt")
""",
        """
assert torch.equal(weights["weight"], model.weight)
assert torch.equal(sealift.load("model.slift")["bias"], model.bias)
""",
    ),
    "engines.md": (
        """
import concurrent.futures, multiprocessing, distributed, parsl
from parsl.executors import HighThroughputExecutor
def train(model, optimizer):
    with torch.no_grad():
        optimizer.param_groups[0]["params"][1].add_(1)
    return model, optimizer
torch.nn.init.zeros_(model.bias)
pool = multiprocessing.get_context("fork").Pool(1)
executor = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
executor.submit(int).result()
client = distributed.Client(os.environ["SCHEDULER"])
""",
        "assert model.bias == 3\npool.terminate()\nclient.close()",
    ),
}


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def pages_with(language):
    return sorted(page for page in PAGES if snippets(page, language))


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_python_snippets_run(page, script, tmp_path):
    before, after = AROUND[page]
    code = "\n".join([COMMON, before, *snippets(page, "python"), after])
    if page != "engines.md":
        script(code)
        return
    with Cluster(tmp_path) as cluster:
        cluster.add_worker("worker")
        script(code, env={"SCHEDULER": cluster.address})


@pytest.mark.skipif("SEALIFT_BUILD" not in os.environ, reason="needs the C++ build")
def test_the_commands_snippets_run_on_the_readmes_file(script, tmp_path):
    script(snippets("README.md", "python")[0])
    blocks = [block for page in PAGES for block in snippets(page, "sh")]
    commands = [block for block in blocks if re.search(r"^sealift ", block, re.M)]
    assert len(commands) > 3
    path = f"{os.environ['SEALIFT_BUILD']}/src/cli:{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "\n".join(commands)],
        cwd=tmp_path / "sender",
        env=os.environ | {"PATH": path},
        check=True,
    )


def squeezed(code):
    return re.sub(r"\s+", "", re.sub(r"//.*", "", code))


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_each_cpp_snippet_is_from_an_example(page):
    examples = [squeezed(path.read_text()) for path in ROOT.glob("examples/*.cpp")]
    for snippet in snippets(page, "cpp"):
        parts = [squeezed(part) for part in snippet.split("\n\n")]
        assert any(all(part in example for part in parts) for example in examples), snippet


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_heading(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if heading else []
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not heading or heading in anchors, f"{target}#{heading}"

"""What a saved file keeps of a script's globals."""

import pytest
import torch
from torch import nn

import sealift

SECRETS = """
    import dataclasses, os, settings
    TOKEN, DATA, LIMIT = "hf_" + "abc" * 4, [1.5] * 100, 7
    @dataclasses.dataclass
    class Options:
        token: str = TOKEN
    class CFG:
        key = TOKEN
        size = "large"
    class Client:
        def headers(self, headers={"Authorization": TOKEN}): return len(headers)
        def branch(self, token=TOKEN): return isinstance(token, str)
        def options(self): return CFG.size + Options().token
        def limit(self): return LIMIT
        def token(self): return TOKEN  # Once hf_inacomment.
        def data(self): return DATA[0]
        def key(self): return settings.KEY
        def default(self, token=TOKEN, mode="r"): return mode + token
        def environment(self, token=os.environ["SECRET"]): return str(token)
"""
USE_SECRETS = """
    client = sealift.load(PATH, trusted=True)
    for name in "limit token data key default environment headers branch options".split():
        try:
            print(getattr(client, name)())
        except sealift.LeftOutError as error:
            assert "capture_globals=True" in str(error)
            print("lacks" + str(error).split()[0])
"""


@pytest.mark.parametrize("capture", [False, True])
def test_a_file_holds_globals_only_when_asked(script, path, capture):
    save = f"    sealift.save(Client(), PATH, capture_globals={capture})"
    script(SECRETS + save, files={"settings.py": "KEY = 'hf_key'"}, env={"SECRET": "hf_env"})
    assert (b"hf_" in path.read_bytes()) == capture
    kept = [
        "7",
        "hf_abcabcabcabc",
        "1.5",
        "hf_key",
        "rhf_abcabcabcabc",
        "hf_env",
        "1",
        "True",
        "largehf_abcabcabcabc",
    ]
    left_out = [
        "7",
        *(
            f"lacks'{name}'"
            for name in ("TOKEN", "DATA", "KEY", "token", "token", "headers", "token", "token")
        ),
    ]
    assert script(USE_SECRETS, folder="receiver").split() == (kept if capture else left_out)


NAME = "a global that is left out"


class Named(nn.Module):
    def forward(self, x):
        return torch.relu(x) * len([1, 2]) if x.dim() else NAME


def test_carried_code_can_be_compiled(worker, path):
    sealift.save(Named(), path)

    def run():
        compiled = torch.compile(sealift.load(path, trusted=True), backend="eager", fullgraph=True)
        return compiled(torch.ones(2)).tolist()

    assert worker(run) == [2, 2]

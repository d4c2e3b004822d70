"""Two ranks under the real torchrun, on loopback."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import sealift
from support import assert_same_state

EXAMPLES = Path(__file__).parents[2] / "examples"
KILLS_ITSELF = f"""
    import itertools, os, runpy, signal, sys
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps = itertools.count(1)
    register_optimizer_step_post_hook(
        lambda *_: next(steps) == 14 and os.kill(os.getpid(), signal.SIGKILL)
    )
    sys.path.insert(0, {str(EXAMPLES)!r})
    runpy.run_path({str(EXAMPLES / "ddp.py")!r}, run_name="__main__")
"""


@pytest.fixture
def torchrun(tmp_path):
    def run(program, *args, succeeds=True):
        if isinstance(program, str):
            (tmp_path / "main.py").write_text(textwrap.dedent(program))
            program = "main.py"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
        env = {
            "PYTHONPATH": os.path.dirname(sealift.__path__[0]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        }
        with subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", *options, program, *args],
            cwd=tmp_path,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                output = process.communicate(timeout=300)[0]
            finally:
                process.terminate()  # Which torchrun passes on to its ranks.
        assert (process.returncode == 0) == succeeds, output
        return output

    return run


def test_killed_ranks_resume_together_and_end_bit_equal(torchrun, tmp_path, monkeypatch):
    options = ["--samples=640", "--epochs=4", "--every-steps=4"]  # Five steps an epoch.
    torchrun(EXAMPLES / "ddp.py", "unbroken", *options)
    assert "SIGKILL" in torchrun(KILLS_ITSELF, "killed", *options, succeeds=False)
    # Step 12 was being written in the background. Whatever came of it, one rank's is now cut short.
    (tmp_path / "killed" / "step-00000012.rank-1-of-2.slift").write_bytes(b"\x89SLIFT")

    output = torchrun(EXAMPLES / "ddp.py", "killed", *options)
    assert output.count("RuntimeWarning: skipped step 12") == 2
    assert all(f"rank {rank} starts after step 8" in output for rank in (0, 1))
    assert sorted(path.name for path in (tmp_path / "killed").glob("step-*.slift")) == [
        f"step-{step:08}.rank-{rank}-of-2.slift" for step in (12, 16, 20) for rank in (0, 1)
    ]

    monkeypatch.syspath_prepend(EXAMPLES)
    import fashion

    killed, unbroken = (
        sealift.load(tmp_path / name / "model.slift") for name in ("killed", "unbroken")
    )
    assert type(killed) is fashion.Net
    assert_same_state(killed, unbroken)
    images, labels = fashion.load(640)
    assert (killed.eval()(images).argmax(1) == labels).to(torch.float).mean() > 0.3


def test_ranks_agree_on_the_time_and_on_failures_and_share_the_data(torchrun, tmp_path):
    torchrun("""
        import pytest, torch, torch.distributed as dist, sealift

        early = sealift.Checkpointer("early")
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        with pytest.raises(sealift.Error, match="made before init_process_group"):
            early.save({}, 1)

        # Each has a folder of its own, as on a node's disk, and only one is ever due.
        checkpoints = sealift.Checkpointer(f"node{rank}", every_seconds=1e-12 if rank else 1e9)
        indices = torch.cat(list(sealift.ResumableLoader(range(5), 2, shuffle=False))).tolist()
        assert checkpoints.save_if_due({"indices": indices}, 1)
        if rank == 1:
            checkpoints.path(2).mkdir()
        with pytest.raises(sealift.Error, match="Is a directory" if rank else "failed on rank 1"):
            checkpoints.save({}, 2)
        with pytest.warns(RuntimeWarning, match="step 2 .* rank 1 has no file"):
            assert checkpoints.restore({}) == 1

        if rank == 0:
            sealift.Checkpointer("alone", distributed=False).save({}, 3)
        dist.destroy_process_group()
    """)
    paths = [tmp_path / f"node{rank}/step-00000001.rank-{rank}-of-2.slift" for rank in (0, 1)]
    assert [sealift.load(path)["indices"] for path in paths] == [[0, 2, 4], [1, 3, 0]]
    assert os.listdir(tmp_path / "alone") == ["step-00000003.slift"]

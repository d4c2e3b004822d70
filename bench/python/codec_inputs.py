"""The tensors that codecs.py compresses: pretrained weights from Hugging Face, and Adam's state."""

import functools
import math
import pickle
import random
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

import sealift

State = dict[str, torch.Tensor]


def read_checkpoint(path: Path) -> State:
    """Its dense tensors, by flat names."""
    source: Any = path
    try:
        if path.suffix in (".pt", ".pth", ".bin", ".ckpt"):
            source = sealift.serialize(torch.load(path, map_location="cpu"))
        state = sealift.load_state_dict(source, device="cpu", mmap=True)
    except pickle.UnpicklingError:
        raise SystemExit(f"{path} holds more than weights; see docs/safetensors.md") from None
    except (OSError, sealift.Error) as error:
        raise SystemExit(str(error)) from None
    dense = {
        name: one.detach()
        for name, one in state.items()
        if isinstance(one, torch.Tensor)
        and one.layout == torch.strided
        and not (one.is_meta or one.is_quantized or one.is_nested)
        and one.numel() > 0
    }
    if not dense:
        raise SystemExit(f"{path} has no dense tensors")
    return dense


def as_bytes(tensor: torch.Tensor) -> Any:
    return tensor.reshape(-1).view(torch.uint8).numpy()


def same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(*(torch.from_numpy(as_bytes(tensor)) for tensor in (one, other)))


def pretrained(name: str, dtype: torch.dtype | None = None) -> State:
    from huggingface_hub import hf_hub_download

    state = read_checkpoint(Path(hf_hub_download(name, "model.safetensors")))
    # GPT-2's file also holds causal masks, which would flatter every codec.
    return {
        key: tensor.to(dtype)
        for key, tensor in state.items()
        if tensor.is_floating_point() and not key.endswith(".attn.bias")
    }


def pruned(name: str) -> State:
    """The smaller half of each tensor's weights set to zero."""
    return {k: v.masked_fill(v.abs() < v.abs().median(), 0) for k, v in pretrained(name).items()}


def adam_state(name: str) -> State:
    """Both moments, after 12 steps of training a language model on Python's help texts."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    text = " ".join(topics.values())[:30_000]
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    for batch in tokens[: 12 * 64].view(12, 1, 64):
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {
        f"{key}.{moment}": optimizer.state[parameter][moment]
        for key, parameter in model.named_parameters()
        for moment in ("exp_avg", "exp_avg_sq")
    }


def sample(state: State, limit: float) -> State:
    """Dense copies of pieces drawn at random, about `limit` bytes. A piece is a tensor, or a
    quarter of the limit from a larger one, so that every byte has the same chance."""
    pieces = [
        (f"{key}.{i}", piece)
        for key, tensor in sorted(state.items())
        for i, piece in enumerate(
            tensor.reshape(-1).split(math.ceil(min(tensor.nbytes, limit / 4) / tensor.itemsize))
        )
    ]
    random.Random(0).shuffle(pieces)
    chosen = {}
    for key, piece in pieces:
        if limit > 0:
            chosen[key] = piece.clone()
            limit -= piece.nbytes
    return chosen


GPT2, RESNET = "openai-community/gpt2", "microsoft/resnet-50"
INPUTS: dict[str, Callable[[], State]] = {
    "GPT-2, fp32": functools.partial(pretrained, GPT2),
    "GPT-2, bf16": functools.partial(pretrained, GPT2, torch.bfloat16),
    "GPT-2, fp16": functools.partial(pretrained, GPT2, torch.float16),
    "SmolLM2, bf16": functools.partial(pretrained, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "ResNet-50, fp32": functools.partial(pretrained, RESNET),
    "ResNet-50, half pruned": functools.partial(pruned, RESNET),
    "Whisper, fp32 from fp16": functools.partial(pretrained, "openai/whisper-tiny"),
    "Adam state": functools.partial(adam_state, "distilbert/distilgpt2"),
    # The codec was not tuned on these.
    "DistilBERT, fp32": functools.partial(pretrained, "distilbert/distilbert-base-uncased"),
    "ViT, bf16": functools.partial(pretrained, "google/vit-base-patch16-224", torch.bfloat16),
    "Flan-T5, fp16": functools.partial(pretrained, "google/flan-t5-small", torch.float16),
}

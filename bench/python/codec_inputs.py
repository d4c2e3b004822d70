"""The tensors that codecs.py compresses: pretrained weights from Hugging Face, and Adam's state."""

import functools
import io
import random
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import safetensors.torch
import torch

import sealift

State = dict[str, torch.Tensor]


def read_checkpoint(path: Path) -> State:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if path.suffix == ".slift":
        return sealift.load_state_dict(path)
    # Through a message, which gives the tensors of a nested checkpoint flat names.
    saved = sealift.dumps(torch.load(path, map_location="cpu", weights_only=True))
    return sealift.load_state_dict(io.BytesIO(saved))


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
    """Dense copies of tensors drawn at random, as many as fit in `limit` bytes."""
    chosen = {}
    for key in random.Random(0).sample(sorted(state), len(state)):
        if state[key].layout == torch.strided and 0 < state[key].nbytes <= limit:
            chosen[key] = state[key].detach().clone(memory_format=torch.contiguous_format)
            limit -= state[key].nbytes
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

"""The global generators of Python, NumPy and torch, as text. C++ reads and writes torch's too."""

import importlib.util
import json
import random
import sys


def get_states() -> dict[str, str]:
    """A library that is not loaded, or a CUDA that is not initialized, is left that way."""
    states = {"python": json.dumps(random.getstate())}
    if numpy_random := sys.modules.get("numpy.random"):
        state = numpy_random.get_state(legacy=False)
        states["numpy"] = json.dumps(state, default=lambda array: array.tolist())
    if torch := sys.modules.get("torch"):
        generators = {"cpu": torch.default_generator}
        if torch.cuda.is_initialized():
            generators |= {f"cuda:{i}": one for i, one in enumerate(torch.cuda.default_generators)}
        for name, generator in generators.items():
            states[f"torch.{name}"] = bytes(generator.get_state().tolist()).hex()
    return states


def set_states(states: dict[str, str]) -> None:
    """A library or device that this machine lacks cannot be drawn from, so it is passed over."""
    import torch

    if "numpy" in states and importlib.util.find_spec("numpy"):
        import numpy as np

        np.random.set_state(json.loads(states["numpy"]))
    generators = {"cpu": torch.default_generator}
    if any(name.startswith("torch.cuda") for name in states) and torch.cuda.is_available():
        # This makes no context. Left for later, the state would lose to an earlier manual_seed.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        generators |= {f"cuda:{i}": one for i, one in enumerate(torch.cuda.default_generators)}
    for name, generator in generators.items():
        if digits := states.get(f"torch.{name}"):
            generator.set_state(torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8))
    if "python" in states:
        version, words, gaussian = json.loads(states["python"])
        random.setstate((version, tuple(words), gaussian))

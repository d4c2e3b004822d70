"""NumPy's arrays, scalars and dtypes, through builders that are safe with any arguments."""

import math
from pickle import PickleBuffer
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ._forms import Ask, Form, Reduced, reduced, with_setter
from ._inert import require

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "SFC64")


def _check_has_no_pointers(dtype: Any) -> None:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise TypeError("an array of Python objects cannot be made from bytes")


def make_array(data: Any, dtype: Any, shape: tuple[int, ...], is_fortran: bool) -> Any:
    _check_has_no_pointers(dtype)
    if type(data) not in (memoryview, bytes):
        raise TypeError("an array needs bytes")
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")


def make_object_array(shape: tuple[int, ...], ballast: bytes) -> Any:
    """With a byte for each item, so that a small message cannot claim a huge array."""
    if math.prod(require(length, int) for length in shape) != len(ballast):
        raise ValueError("the array has another size")
    return np.empty(shape, object)


def fill_object_array(array: Any, items: list[Any]) -> None:
    if (
        type(array) is not np.ndarray
        or array.dtype != object
        or array.size != len(require(items, list))
    ):
        raise TypeError("the items do not fit the array")
    for index, item in zip(np.ndindex(array.shape), items, strict=True):
        array[index] = item


def _array(array: Any) -> Form:
    if array.dtype == object:
        items = list(array.flat)
        return Reduced(
            with_setter(
                make_object_array, (array.shape, bytes(array.size)), items, fill_object_array
            )
        )
    if array.dtype.hasobject or array.itemsize == 0:
        return reduced(array)
    is_fortran = array.flags.fnc
    flat = np.ascontiguousarray(array.T if is_fortran else array).ravel()
    # Codecs learn a number's width from its buffer, which some other dtypes cannot give.
    is_number = array.dtype.kind in "fiuc" and array.dtype.isnative and array.dtype.isbuiltin == 1
    data = PickleBuffer(flat if is_number else flat.view("u1"))
    return Reduced((make_array, (data, array.dtype, array.shape, is_fortran)))


def make_scalar(dtype: Any, data: bytes) -> Any:
    return make_array(data, dtype, (), False).copy()[()] if data else dtype.type()


def _scalar(scalar: Any) -> Form:
    if scalar.dtype.hasobject:
        return reduced(scalar)
    number = scalar.item() if scalar.dtype.char in "?bBhHiIlLqQefd" else None
    return Reduced((make_scalar, (scalar.dtype, scalar.tobytes()[: scalar.itemsize])), number)


def make_dtype(description: Any) -> Any:
    return descr_to_dtype(description)


def _dtype(dtype: Any) -> Form:
    is_numpys_own = (
        dtype.kind in "biufcmMOSUV" and dtype.isbuiltin != 2 and dtype.type is not np.record
    )
    if is_numpys_own and not (dtype.metadata or dtype.isalignedstruct or dtype.subdtype):
        try:
            return Reduced((make_dtype, (dtype_to_descr(dtype),)))
        except ValueError:  # Its fields overlap.
            pass
    return reduced(dtype)


def make_rng(state: dict[str, Any], seeds: dict[str, Any] | None, is_legacy: bool) -> Any:
    # NumPy does not check the position, and would read outside the key.
    if (
        state["bit_generator"] not in _BIT_GENERATORS
        or not 0 <= state["state"].get("pos", 0) <= 624
    ):
        raise ValueError("the generator's state is malformed")
    options: Any = (seeds or {"entropy": 0}) | {"pool_size": 4}
    sequence = np.random.SeedSequence(**options)
    bits = getattr(np.random, state["bit_generator"])(sequence)
    if not is_legacy:
        bits.state = state
        return np.random.Generator(bits)
    made = np.random.RandomState(bits)
    made.set_state(state)
    return made


def _rng(rng: Any) -> Form:
    is_legacy = isinstance(rng, np.random.RandomState)
    state = rng.get_state(legacy=False) if is_legacy else rng.bit_generator.state
    seeds = None if is_legacy else getattr(rng.bit_generator.seed_seq, "state", None)
    is_usual = state["bit_generator"] in _BIT_GENERATORS and (seeds or {}).get("pool_size", 4) == 4
    return Reduced(
        (make_rng, (state, seeds, is_legacy)) if is_usual else rng.__reduce_ex__(5), state
    )


def ask_for(kind: type) -> Ask | None:
    if issubclass(kind, np.dtype):
        return _dtype
    if issubclass(kind, np.generic) and kind.__module__ == "numpy":
        return _scalar
    if kind.__name__ in ("Generator", "RandomState") and kind.__module__.startswith("numpy.random"):
        return _rng
    return _array if kind is np.ndarray else None

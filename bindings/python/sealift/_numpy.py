"""NumPy's arrays, scalars and dtypes, through builders that are safe with any arguments."""

from pickle import PickleBuffer
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ._forms import Ask, Form, Reduced, reduced, with_setter


def _check_has_no_pointers(dtype: Any) -> None:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise TypeError("an array of Python objects cannot be made from bytes")


def make_array(data: Any, dtype: Any, shape: tuple[int, ...], is_fortran: bool) -> Any:
    _check_has_no_pointers(dtype)
    if type(data) not in (memoryview, bytes):
        raise TypeError("an array needs bytes")
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")


def make_object_array(shape: tuple[int, ...]) -> Any:
    return np.empty(shape, object)


def fill_object_array(array: Any, items: list[Any]) -> None:
    if type(array) is not np.ndarray or array.size != len(items):
        raise TypeError("the items do not fit the array")
    for index, item in zip(np.ndindex(array.shape), items, strict=True):
        array[index] = item


def _array(array: Any) -> Form:
    if array.dtype == object:
        items = list(array.flat)
        return Reduced(with_setter(make_object_array, (array.shape,), items, fill_object_array))
    if array.dtype.hasobject or array.itemsize == 0:
        return reduced(array)
    is_fortran = array.flags.fnc
    data = PickleBuffer(np.ascontiguousarray(array.T if is_fortran else array).ravel().view("u1"))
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
    is_numpys_own = dtype.kind in "biufcmMOSUV" and dtype.isbuiltin != 2
    if is_numpys_own and not (dtype.metadata or dtype.isalignedstruct or dtype.subdtype):
        try:
            return Reduced((make_dtype, (dtype_to_descr(dtype),)))
        except ValueError:  # Its fields overlap.
            pass
    return reduced(dtype)


def _generator(generator: Any) -> Form:
    return Reduced(generator.__reduce_ex__(5), generator.bit_generator.state)


def ask_for(kind: type) -> Ask | None:
    if issubclass(kind, np.dtype):
        return _dtype
    if issubclass(kind, np.generic) and kind.__module__ == "numpy":
        return _scalar
    if kind.__name__ == "Generator" and kind is np.random.Generator:
        return _generator
    return _array if kind is np.ndarray else None

"""Calls the judged function on a case, and turns its answer into the bytes that the judge reads."""

import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import in_items, numpy_dtype, size_of
from ._arrays import Arrays, Bits, to_numpy

_BANDS = 3
_NORM_BLOCK = 512


class _Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    tile_rows: int
    """The rows of the case's matrix for each of its own; 0 for all."""
    data: bytes

    def bits(self) -> Bits:
        flat = np.frombuffer(self.data, f"u{size_of(self.dtype)}")
        return flat.reshape(in_items(self.shape, self.dtype)).copy()

    def band_rows(self, pitch: int) -> Any:
        """Of a large case: where each of its rows lies in the whole matrix."""
        rows = self.shape[0] // _BANDS
        starts = np.arange(_BANDS) * (pitch // self.tile_rows)
        return (starts[:, None] + np.arange(rows)).ravel()


class _UnusableError(Exception):
    """The function has returned something that is no answer."""


def _spread_out(tensor: _Tensor, pitch: int) -> Bits:
    """The whole matrix of a large case. Pages that stay zero are never touched."""
    if not pitch or not tensor.tile_rows:
        return tensor.bits()
    rows, bits = tensor.band_rows(pitch), tensor.bits()
    whole = np.zeros((rows[-1] + 1, bits.shape[1]), bits.dtype)
    whole[rows] = bits
    return whole


def _bands_of(value: Any, wanted: _Tensor, pitch: int) -> Any:
    if not pitch or not wanted.tile_rows or value is None:
        return value
    rows = wanted.band_rows(pitch)
    starts, height = rows[:: len(rows) // _BANDS], len(rows) // _BANDS
    matrix = value.reshape(int(rows[-1]) + 1, -1)
    return np.concatenate([to_numpy(matrix[start : start + height]) for start in starts])


def _lengths_of(matrix: _Tensor) -> list[int]:
    """Of a norm's tensors: the rows, less the blocks of zeros that end them."""
    ends = (np.flatnonzero(row).max(initial=0) for row in matrix.bits())
    return [int(end // _NORM_BLOCK + 1) * _NORM_BLOCK for end in ends]


def _describe(error: Exception) -> str:
    """A bare assertion has no message, so its line stands for one."""
    line = traceback.extract_tb(error.__traceback__)[-1].line
    return f"{type(error).__name__}: {str(error) or line}"


def _check_shape(array: Any, wanted: _Tensor, shape: Sequence[int]) -> None:
    """Dimensions of 1 do not count, and the elements may also come flat or split by tile."""
    lengths, needed = ([each for each in it if each != 1] for it in (array.shape, shape))
    is_swapped = len(lengths) == len(needed) == 2 and lengths != needed == lengths[::-1]
    if array.size != math.prod(shape) or is_swapped:
        raise _UnusableError(f"{wanted.name} has shape {list(array.shape)}, not {list(shape)}")


def _code_bytes(array: Any, wanted: _Tensor) -> bytes:
    if wanted.dtype == "e2m1" and array.size == math.prod(wanted.shape) and array.itemsize == 1:
        halves = array.reshape(-1).view("u1") & 15  # a byte for each code
        array = halves[0::2] | halves[1::2] << 4
    is_format = wanted.dtype != "e2m1" and array.dtype == numpy_dtype(wanted.dtype)
    if not is_format and array.dtype not in (np.uint8, np.int8):
        raise _UnusableError(f"codes has dtype {array.dtype}, not {wanted.dtype} or uint8")
    _check_shape(array, wanted, in_items(wanted.shape, wanted.dtype))
    return bytes(array.tobytes())


def _number_bytes(array: Any, wanted: _Tensor) -> bytes:
    """Any dtype will do that holds the numbers exactly; only a norm or a step may be finer."""
    _check_shape(array, wanted, wanted.shape)
    dtype = numpy_dtype(wanted.dtype)
    if array.dtype == dtype or (dtype.itemsize == 1 and array.dtype == np.uint8):
        return bytes(array.tobytes())
    if array.dtype.kind in "iubOUS":
        raise _UnusableError(f"{wanted.name} has dtype {array.dtype}, not {wanted.dtype}")
    with np.errstate(all="ignore"):
        numbers = array.astype("f8")
        converted = numbers.astype(dtype)
        is_exact = np.array_equal(converted.astype("f8"), numbers, equal_nan=True)
    if wanted.dtype != "f32" and not is_exact:
        raise _UnusableError(
            f"{wanted.name} is {array.dtype}, with values that {wanted.dtype} lacks"
        )
    return bytes(converted.tobytes())


def _bytes_of(value: Any, wanted: _Tensor) -> bytes | None:
    if value is None and wanted.name == "new_history":
        return None
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise _UnusableError(f"{wanted.name} is no dense array: {error}") from error
    return (_code_bytes if wanted.name == "codes" else _number_bytes)(array, wanted)


class Subject:
    def __init__(self, function: Callable[..., Any], operation: str, arrays: Arrays) -> None:
        self._function, self._operation, self._arrays = function, operation, arrays
        self.first_exception: Exception | None = None

    def _call(
        self,
        given: list[_Tensor],
        outputs: list[_Tensor],
        adam: dict[str, Any],
        arguments: list[Any],
    ) -> Any:
        """The results in the order of the outputs, if the function has returned as many."""
        if self._operation == "dequantize":
            return self._function(*arguments, self._arrays.dtype(outputs[0].dtype))
        if self._operation == "l2norm":
            rows = zip(arguments[0], _lengths_of(given[0]), strict=True)
            return self._function([row[:length] for row, length in rows])
        if self._operation == "adam":
            results = self._function(*arguments, **adam)
            return [arguments[index] for index in (0, 2, 3)] if results is None else results
        results = self._function(*arguments)
        if self._operation == "update-scales" and not isinstance(results, tuple | list):
            if results is None:
                return arguments
            is_updated = to_numpy(arguments[0]).tobytes() != given[0].data
            return arguments[0] if is_updated else None, results
        return results

    def answer(
        self, inputs: Any, outputs: Any, adam: dict[str, Any], pitch: int
    ) -> list[bytes | None] | tuple[bool, bytes]:
        """`pitch` is the rows from one band of a large case to the next, and else 0."""
        wanted = [_Tensor(*each) for each in outputs]
        given = [_Tensor(*each) for each in inputs]
        arguments = [self._arrays.from_bits(_spread_out(it, pitch), it.dtype) for it in given]
        try:
            with np.errstate(all="ignore"):  # many cases overflow on purpose
                results = self._call(given, wanted, adam, arguments)
            if not isinstance(results, tuple | list):
                results = [] if results is None else [results]
            if len(results) != len(wanted):
                names = ", ".join(each.name for each in wanted)
                raise _UnusableError(
                    f"it must return {names}, but has returned {len(results)} value(s)"
                )
            pairs = zip(results, wanted, strict=True)
            return [_bytes_of(_bands_of(value, each, pitch), each) for value, each in pairs]
        except _UnusableError as error:
            return False, _one_line(str(error))
        except NotImplementedError as error:
            return True, _one_line(str(error) or "not implemented")
        except Exception as error:
            self.first_exception = self.first_exception or error
            is_of_type = isinstance(error, TypeError | AttributeError)
            hint = f"given {self._arrays.kind}: " if is_of_type else ""
            return False, _one_line(hint + _describe(error))


def _one_line(text: str) -> bytes:
    return " ".join(text.replace("\0", " ").split())[:240].encode(errors="replace")

"""Calls that the native entry declines: each is put right with copies, or else explained."""

import ctypes
import re
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np

from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.runtime.arguments import as_array, as_slot, spell_shape
from tedsl.runtime.signature import SIZE_LIMIT, Param, Signature

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


def _words(count: int, values: Sequence[int] = ()) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * count)(*values)


class SlowPath:
    """Calls a kernel's two C functions on any arguments, and keeps its library loaded."""

    def __init__(self, signature: Signature, library: Any) -> None:
        self.signature, self._library = signature, library
        self._prepare = _Function(library["tedsl_prepare"])
        self._run = _Function(library["tedsl_run"])

    def raise_failure(self, report: bytes) -> NoReturn:
        raise self.signature.failure(report)

    def __call__(self, *args: Any, **named: Any) -> Any:
        signature, params = self.signature, self.signature.params
        given = self._match(args, named)
        slots, report = _words(len(signature.slots)), _words(signature.report_words)
        arrays: dict[int, np.ndarray] = {}
        for position, value in given.items():
            param = params[position]
            if param.is_array:
                arrays[position] = as_array(param, value, self._where(position))
            else:
                slots[param.slot] = as_slot(param, value, self._where(position))
        shapes = self._shapes(arrays, slots, report)

        working: dict[int, np.ndarray] = {}
        for position, shape in shapes.items():
            param, array = params[position], arrays.get(position)
            if param.kind == "late output":
                working[position] = np.zeros(1 + len(shape), "int64")
            elif array is not None and self._is_usable(position, arrays):
                working[position] = array
            else:
                working[position] = _empty(param, shape)
                if not param.is_output:
                    working[position][...] = array
        data = [working[i].ctypes.data if i in working else 0 for i in range(len(params))]
        records = {i: working[i] for i in working if params[i].kind == "late output"}
        try:
            if self._run(_words(len(data), data), slots, report):
                self.raise_failure(bytes(report))
            for position, record in records.items():
                working[position] = self._collect(position, record, arrays.get(position))
        finally:
            for record in records.values():
                _free(int(record[0]))

        results = []
        for position, result in working.items():
            if params[position].is_output:
                if position in arrays and result is not arrays[position]:
                    arrays[position][...] = result
                results.append(given.get(position, result))
        return results[0] if len(results) == 1 else tuple(results)

    def _where(self, position: int) -> str:
        name = self.signature.params[position].name
        return f"{self.signature.name}: argument {position + 1} ({name})"

    def _match(self, args: Sequence[Any], named: dict[str, Any]) -> dict[int, Any]:
        """The arguments by the positions of their parameters."""
        signature, params = self.signature, self.signature.params
        if len(args) == len(params) and not named:
            return dict(enumerate(args))
        if named or len(args) != len(signature.inputs):
            every, inputs = (", ".join(p.name for p in ps) for ps in (params, signature.inputs))
            got = f"the keyword {next(iter(named))!r}" if named else len(args)
            raise DTypeError(
                f"{signature.name} takes, by position, its {len(params)} arguments ({every}) or "
                f"its {len(signature.inputs)} inputs alone ({inputs}), but got {got}"
            )
        for slot, position, _ in signature.bound_by_outputs:
            size, output = signature.slots[slot], params[position].name
            raise ShapeError(
                f"{signature.name} cannot allocate {output}, as no input tells the size {size}; "
                f"pass the outputs too, or list {size} among the kernel's arguments"
            )
        return dict(zip((i for i, p in enumerate(params) if not p.is_output), args, strict=True))

    def _shapes(self, arrays: dict[int, np.ndarray], slots: Any, report: Any) -> dict[int, Any]:
        """Fill in the slots, check all that they decide, and give the shape of every array."""
        signature, params = self.signature, self.signature.params
        pointers = _words(len(params))
        extents = {i: _words(array.ndim, array.shape) for i, array in arrays.items()}
        for position, array in arrays.items():
            if array.ndim != len(params[position].shape):
                raise ShapeError(
                    f"{self._where(position)} must have shape "
                    f"{spell_shape(signature, params[position])}, but got {array.shape}"
                )
            pointers[position] = ctypes.addressof(extents[position])
        unmet = self._prepare(pointers, slots, report) and signature.failure(bytes(report))
        sizes_are_valid = all(0 <= slots[slot] < SIZE_LIMIT for slot, *_ in signature.bindings)
        if isinstance(unmet, MemoryError) or not sizes_are_valid:
            raise unmet

        shapes = {
            position: tuple(slots[~extent] if extent < 0 else extent for extent in param.shape)
            for position, param in enumerate(params)
            if param.is_array
        }
        for position, array in arrays.items():
            if array.shape != shapes[position] and params[position].kind != "late output":
                wanted = self._explain_shape(position, shapes[position], slots)
                raise ShapeError(
                    f"{self._where(position)} must have shape {wanted}, but got {array.shape}"
                )
        if unmet:
            raise unmet
        for position, shape in shapes.items():
            if min(shape, default=0) < 0:
                wanted = self._explain_shape(position, shape, slots)
                raise ShapeError(f"{self._where(position)} would have the negative shape {wanted}")
        return shapes

    def _explain_shape(self, position: int, shape: tuple[int, ...], slots: Any) -> str:
        """For example: (p, n) = (4, 3), with p = 4 from axis 1 of A."""
        signature = self.signature
        declared = spell_shape(signature, signature.params[position])
        if declared == str(shape):
            return declared
        sources = []
        for slot, source, axis in signature.bindings:
            size, array = signature.slots[slot], signature.params[source].name
            if source != position and re.search(rf"(?<!\w){re.escape(size)}(?!\w)", declared):
                sources.append(f"{size} = {slots[slot]} from axis {axis} of {array}")
        return f"{declared} = {shape}" + (f", with {' and '.join(sources)}" if sources else "")

    def _is_usable(self, position: int, arrays: dict[int, np.ndarray]) -> bool:
        """Whether the machine code can work on this array where it lies."""
        array, params = arrays[position], self.signature.params
        usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        for other in arrays if params[position].is_output else ():
            if other != position and np.may_share_memory(array, arrays[other]):
                usable = False
                if params[other].is_output and _surely_overlap(array, arrays[other]):
                    raise ArgumentError(
                        f"{self._where(position)} and argument {other + 1} ({params[other].name}) "
                        "are both outputs, but share memory"
                    )
        return bool(usable)

    def _collect(self, position: int, record: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """An output that the kernel allocated, as an array of NumPy's own."""
        address, *shape = record.tolist()
        if given is not None and given.shape != tuple(shape):
            raise ShapeError(
                f"{self._where(position)} has shape {given.shape}, but these inputs give a result "
                f"of shape {tuple(shape)}; leave out the outputs to have them allocated"
            )
        result = _empty(self.signature.params[position], shape)
        ctypes.memmove(result.ctypes.data, address, result.nbytes)
        return result


def _surely_overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=10**6)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False


def _empty(param: Param, shape: Sequence[int]) -> np.ndarray:
    try:
        return np.empty(shape, param.dtype)
    except (MemoryError, ValueError):
        size = prod(shape) * np.dtype(param.dtype).itemsize
        raise MemoryError(
            f"not enough memory for {param.name}, a {param.dtype} array of shape {tuple(shape)} "
            f"and {size:,} bytes"
        ) from None

"""Calls that the native entry declines: each is put right with copies, or else explained."""

import ctypes
import re
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.runtime.arguments import as_array, as_slot, spell_shape
from tedsl.runtime.signature import SIZE_LIMIT, Param, Signature

Arrays = dict[int, np.ndarray]
"""Arrays by the positions of their parameters."""

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


def _words(count: int, values: Sequence[int] = ()) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * count)(*values)


class SlowPath:
    """Calls a kernel's two C functions on any arguments, and keeps its library loaded."""

    def __init__(self, signature: Signature, library: Any, native: Callable[..., Any]) -> None:
        """`native` is the native entry, in a form that gives None for a call that it declines."""
        self.signature, self._library, self._native = signature, library, native
        self._prepare = _Function(library["tedsl_prepare"])
        self._run = _Function(library["tedsl_run"])
        params = signature.params
        self._where = [
            f"{signature.name}: argument {n} ({p.name})" for n, p in enumerate(params, 1)
        ]
        self._inputs = [n for n, param in enumerate(params) if not param.is_output]
        self._outputs = [n for n, param in enumerate(params) if param.is_output]
        self._late = [n for n in self._outputs if params[n].kind == "late output"]

    def __call__(self, *args: Any, **named: Any) -> Any:
        params, given = self.signature.params, self._match(args, named)
        arrays = {
            position: as_array(params[position], value, self._where[position])
            for position, value in given.items()
            if params[position].is_array
        }
        records = {n: np.zeros(1 + len(params[n].shape), "int64") for n in self._late}
        try:
            results = self._natively(given, arrays, records)
            if results is None:
                results = self._with_copies(given, arrays, records)
            for position, record in records.items():
                results[position] = self._collect(position, record, arrays.get(position))
        finally:
            for record in records.values():
                _free(int(record[0]))
        for position, result in results.items():
            if position in arrays and result is not arrays[position]:
                arrays[position][...] = result
        outputs = [given.get(position, results[position]) for position in self._outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _natively(self, given: dict[int, Any], arrays: Arrays, records: Arrays) -> Arrays | None:
        """The outputs, if views of the arguments, such as of DLPack tensors, are just right."""
        if not records.keys().isdisjoint(given):
            return None
        plain = {**given, **arrays, **records}
        results = self._native(*[plain[position] for position in sorted(plain)])
        if results is None:
            return None
        positions = [position for position in self._outputs if position not in records]
        return dict(zip(positions, results if type(results) is tuple else [results], strict=True))

    def _with_copies(self, given: dict[int, Any], arrays: Arrays, records: Arrays) -> Arrays:
        """The outputs, computed with a copy of each array that cannot be used where it lies."""
        signature, params = self.signature, self.signature.params
        slots, report = _words(len(signature.slots)), _words(signature.report_words)
        for position, value in given.items():
            if position not in arrays:
                param = params[position]
                slots[param.slot] = as_slot(param, value, self._where[position])
        working = dict(records)
        for position, shape in self._shapes(arrays, slots, report).items():
            param, array = params[position], arrays.get(position)
            if position in records:
                continue
            if array is not None and self._is_usable(position, arrays):
                working[position] = array
            else:
                working[position] = _empty(param, shape)
                if not param.is_output:
                    working[position][...] = array
        data = [working[i].ctypes.data if i in working else 0 for i in range(len(params))]
        if self._run(_words(len(data), data), slots, report):
            signature.raise_failure(bytes(report))
        return {position: working[position] for position in self._outputs}

    def _match(self, args: Sequence[Any], named: dict[str, Any]) -> dict[int, Any]:
        """The arguments by the positions of their parameters."""
        signature, params = self.signature, self.signature.params
        if len(args) == len(params) and not named:
            return dict(enumerate(args))
        if named or len(args) != len(self._inputs):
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
        return dict(zip(self._inputs, args, strict=True))

    def _shapes(self, arrays: Arrays, slots: Any, report: Any) -> dict[int, Any]:
        """Fill in the slots, check all that they decide, and give the shape of every array."""
        signature, params = self.signature, self.signature.params
        pointers = _words(len(params))
        extents = {i: _words(array.ndim, array.shape) for i, array in arrays.items()}
        for position, array in arrays.items():
            if array.ndim != len(params[position].shape):
                raise ShapeError(
                    f"{self._where[position]} must have shape "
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
                    f"{self._where[position]} must have shape {wanted}, but got {array.shape}"
                )
        if unmet:
            raise unmet
        for position, shape in shapes.items():
            if min(shape, default=0) < 0:
                wanted = self._explain_shape(position, shape, slots)
                raise ShapeError(f"{self._where[position]} would have the negative shape {wanted}")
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

    def _is_usable(self, position: int, arrays: Arrays) -> bool:
        """Whether the machine code can work on this array where it lies."""
        array, params = arrays[position], self.signature.params
        usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        for other in arrays if params[position].is_output else ():
            if other != position and np.may_share_memory(array, arrays[other]):
                usable = False
                if params[other].is_output and _surely_overlap(array, arrays[other]):
                    raise ArgumentError(
                        f"{self._where[position]} and argument {other + 1} ({params[other].name}) "
                        "are both outputs, but share memory"
                    )
        return bool(usable)

    def _collect(self, position: int, record: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """An output that the kernel allocated, as an array of NumPy's own."""
        address, *shape = record.tolist()
        if given is not None and given.shape != tuple(shape):
            raise ShapeError(
                f"{self._where[position]} has shape {given.shape}, but these inputs give a result "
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

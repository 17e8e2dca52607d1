"""Calls that the native entry declines: each is put right with copies, or else explained."""

import ctypes
import re
from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod
from typing import TypeAlias

import numpy as np

from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.runtime import native
from tedsl.runtime.arguments import as_array, as_slot, spell_shape
from tedsl.runtime.signature import SIZE_LIMIT, Param
from tedsl.runtime.variants import Codes

Arrays = dict[int, np.ndarray]
"""Arrays by the positions of their parameters."""
Results: TypeAlias = np.ndarray | tuple[np.ndarray, ...] | None
Words: TypeAlias = "ctypes.Array[ctypes.c_int64]"

_Prepare = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
_Call = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4, ctypes.c_int64)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


def _words(count: int, values: Sequence[int] = ()) -> Words:
    return (ctypes.c_int64 * count)(*values)


class SlowPath:
    """Calls a kernel's two C functions on any arguments, and keeps its library loaded."""

    def __init__(self, codes: Codes, entry: Callable[..., Results]) -> None:
        """`entry` is the native entry, in a form that gives None for a call that it declines."""
        self.signature = signature = codes.usual.signature
        self._codes, self._native = codes, entry
        self._prepare = _Prepare(codes.usual.library["tedsl_prepare"])
        self._call = _Call(native.services()["tedsl_call"])
        params = signature.params
        self._where = [
            f"{signature.name}: argument {n} ({p.name})" for n, p in enumerate(params, 1)
        ]
        self._inputs = [n for n, param in enumerate(params) if not param.is_output]
        self._outputs = [n for n, param in enumerate(params) if param.is_output]
        self._late = [n for n in self._outputs if params[n].kind == "late output"]

    def __call__(self, *args: object, **named: object) -> object:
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

    def _natively(self, given: dict[int, object], arrays: Arrays, records: Arrays) -> Arrays | None:
        """The outputs, if views of the arguments, such as of DLPack tensors, are just right."""
        if not records.keys().isdisjoint(given):
            return None
        plain = {**given, **arrays, **records}
        results = self._native(*[plain[position] for position in sorted(plain)])
        if results is None:
            return None
        positions = [position for position in self._outputs if position not in records]
        return dict(
            zip(positions, results if isinstance(results, tuple) else [results], strict=True)
        )

    def _with_copies(self, given: dict[int, object], arrays: Arrays, records: Arrays) -> Arrays:
        """The outputs, computed with a copy of each array that cannot be used where it lies."""
        signature, params = self.signature, self.signature.params
        slots, report = _words(len(signature.slots)), _words(signature.report_words)
        for position, value in given.items():
            if position not in arrays:
                param = params[position]
                slots[param.slot] = as_slot(param, value, self._where[position])
        shapes = self._shapes(arrays, slots, report)
        usable = {n: a for n, a in arrays.items() if n not in records and _is_plain(a)}
        overlaps = self._overlaps(arrays, usable)
        code = self._codes.best_for(
            {
                other: output
                for output, others in overlaps.items()
                if all(
                    other in self._inputs and _is_same(usable[other], usable[output])
                    for other in others
                )
                for other in others
            }
        )
        for output, others in overlaps.items():
            if any(other not in code.aliases for other in others):
                del usable[output]
        working = records | usable
        for position in shapes.keys() - working.keys():
            working[position] = _empty(params[position], shapes[position])
            if not params[position].is_output:
                working[position][...] = arrays[position]
        data = [working[i].ctypes.data if i in working else 0 for i in range(len(params))]
        run, report = code.library["tedsl_run"], _words(code.signature.report_words)
        if self._call(run, _words(len(data), data), slots, report, signature.flushes_subnormals):
            code.signature.raise_failure(bytes(report))
        return {position: working[position] for position in self._outputs}

    def _match(self, args: Sequence[object], named: dict[str, object]) -> dict[int, object]:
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

    def _shapes(self, arrays: Arrays, slots: Words, report: Words) -> dict[int, tuple[int, ...]]:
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

    def _explain_shape(self, position: int, shape: tuple[int, ...], slots: Words) -> str:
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

    def _overlaps(self, arrays: Arrays, usable: Arrays) -> dict[int, list[int]]:
        """For each of the `usable` outputs, the others of those arrays that it overlaps."""
        outputs = [position for position in self._outputs if position in arrays]
        for first, second in combinations(outputs, 2):
            if _surely_overlap(arrays[first], arrays[second]):
                raise ArgumentError(
                    f"{self._where[first]} and argument {second + 1} "
                    f"({self.signature.params[second].name}) are both outputs, but share memory"
                )
        return {
            output: [
                n for n in usable if n != output and np.may_share_memory(usable[n], usable[output])
            ]
            for output in outputs
            if output in usable
        }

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


def _is_plain(array: np.ndarray) -> bool:
    """Whether machine code can work on an array where it lies."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two plain arrays are one."""
    return (a.ctypes.data, a.shape, a.dtype) == (b.ctypes.data, b.shape, b.dtype)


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

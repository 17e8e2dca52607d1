"""Imported models in the cache on disk.

Once a graph's code is cached, most of the time to get a model ready goes on importing the onnx
package and converting nodes. An entry has the module's text, with parameters in place of its
constants, and the arrays of those.
"""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tedsl.driver import cache
from tedsl.errors import TedslError
from tedsl.graph.ir.expr import Constant, Function, Var, adopted
from tedsl.graph.ir.fingerprint import digest_of, hashes
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.traverse import post_order, substitute
from tedsl.graph.text.parser import parse
from tedsl.runtime.mapped import LEAST_BYTES, mapped


def cached_import(source: Any, options: Any, convert: Callable[[], tuple[Module, bool]]) -> Module:
    """The module that `convert` gives, with whether the model has no external data.

    It is kept if `source` is the path of such a model, which its hash identifies, and the module
    has no control flow.
    """
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    if not (is_file and os.access(source, os.R_OK) and _is_plain(options) and cache.is_on()):
        return convert()[0]
    stamp = _stamp(source)
    with open(source, "rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    key = cache.key_of("onnx", cache.installation_of("onnx"), content, ascii(options))
    if (entry := cache.get(key)) and (main := _function_from(entry)) is not None:
        return Module.from_expr(main)
    mod, is_one_file = convert()
    if is_one_file and (digest := digest_of(mod["main"])) and cache.source_is_as_imported():
        entry = _entry_for(mod["main"], digest)
        if os.path.exists(source) and _stamp(source) == stamp:
            cache.put(key, entry)
    return mod


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, tuple, list):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (int, str)


def _stamp(path: Any) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns


def _entry_for(main: Function, digest: str) -> dict[str, Any]:
    constants = [node for node in post_order(main) if type(node) is Constant]
    names = {constant: Var(f"${n}", constant.cached_type) for n, constant in enumerate(constants)}
    params, body = [*main.params, *names.values()], substitute(main.body, names)
    opened = Function(params, body, main.ret_type, attrs=main.attrs)
    text = str(Module.from_expr(opened)).encode()
    return {"text": text, "constants": [(c.data, hashes[c]) for c in constants], "digest": digest}


def _function_from(entry: dict[str, Any]) -> Function | None:
    """None unless the text reads back as exactly what was imported."""
    try:
        opened = parse(entry["text"].decode())["main"]
    except TedslError:
        return None
    constants = _copies([data for data, _ in entry["constants"]])
    hashes.update(zip(constants, (known for _, known in entry["constants"]), strict=True))
    count = len(opened.params) - len(constants)
    values = dict(zip(opened.params[count:], constants, strict=True))
    body = substitute(opened.body, values)
    main = Function(opened.params[:count], body, opened.ret_type, attrs=opened.attrs)
    return main if digest_of(main) == entry["digest"] else None


def _copies(arrays: list[np.ndarray]) -> list[Constant]:
    """Copies of an entry's arrays, of which the large ones are mapped as at the first import."""
    large = {n: array for n, array in enumerate(arrays) if array.nbytes >= LEAST_BYTES}
    raws = dict(
        zip(
            large,
            mapped([partial(iter, [a.reshape(-1).view("uint8")]) for a in large.values()]),
            strict=True,
        )
    )
    return [
        adopted(raws[n].view(array.dtype).reshape(array.shape)) if n in raws else Constant(array)
        for n, array in enumerate(arrays)
    ]

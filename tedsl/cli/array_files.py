"""The .npy and .npz files that a command line names for a model's inputs and outputs."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tedsl.arrays import BFLOAT16, numpy_dtype, standard
from tedsl.errors import ArgumentError, FileError

Arrays = dict[str, np.ndarray]


def _read(path: str) -> np.ndarray | Arrays:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return _typed(loaded)
            return {name: _typed(array) for name, array in loaded.items()}
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
        raise FileError(f"{path} is not a .npy or .npz file of numbers, or is cut short") from None


def _typed(array: np.ndarray) -> np.ndarray:
    """NumPy saves bfloat16 as pairs of bytes with no name."""
    return array.view(numpy_dtype(BFLOAT16)) if array.dtype == "V2" else array


def read_inputs(words: Sequence[str], names: Sequence[str]) -> Arrays:
    inputs: Arrays = {}
    for word in words:
        # Both a name and a path may hold an equals sign.
        name = max((n for n in names if word.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in word and not Path(word).exists():
            raise ArgumentError(
                f"the model has no input {word.partition('=')[0]!r}; it has {names}"
            )
        found = _read(str(Path(word if name is None else word[len(name) + 1 :]).expanduser()))
        if isinstance(found, np.ndarray):
            if name is None and len(names) != 1:
                raise ArgumentError(f"say which of the inputs {names} this is: --input NAME={word}")
            found = {name or names[0]: found}
        elif name is not None:
            if name not in found and len(found) != 1:
                raise ArgumentError(f"{word}: the file has no array {name!r}, but {list(found)}")
            found = {name: found.get(name, next(iter(found.values())))}
        for key in found.keys() & names:
            if key in inputs:
                raise ArgumentError(f"the input {key!r} is given twice")
            inputs[key] = found[key]
    if missing := [name for name in names if name not in inputs]:
        wanted = " ".join(f"--input {name}=FILE.npy" for name in missing)
        raise ArgumentError(f"the model needs {wanted}")
    return inputs


def check_destination(path: Path, is_one_array: bool) -> None:
    if path.suffix.lower() not in [".npz", ".npy"][: 1 + is_one_array]:
        raise ArgumentError(f"--output must be a .npz file, or for one array a .npy, but is {path}")
    if not path.parent.is_dir():
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")


def save_outputs(path: Path, outputs: Arrays) -> None:
    outputs = {name: standard(array) for name, array in outputs.items()}
    try:
        if path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, next(iter(outputs.values())))
            return
        # `np.savez` takes names as keywords, so an output could not be called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None

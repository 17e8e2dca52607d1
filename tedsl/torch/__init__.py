"""Functions of tensors as PyTorch operators. Nothing else in tedsl imports PyTorch."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("tedsl.torch needs PyTorch: pip install torch", name="torch")

from tedsl.torch.operator import op

__all__ = ["op"]

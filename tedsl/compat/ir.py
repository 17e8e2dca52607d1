"""`tvm.ir`."""

from tedsl.compat import transform
from tedsl.compat.missing import lacking
from tedsl.graph import Module, structural_equal


class IRModule(Module):
    __getattr__ = lacking("IRModule", "tedsl.graph.Module")

    @classmethod
    def of(cls, mod: Module) -> "IRModule":
        result = cls()
        vars(result).update(vars(mod.copy()))
        return result

    def astext(self, show_meta_data: bool = True) -> str:
        """tedsl's text form, which is close to Relay's."""
        return str(self) if show_meta_data else repr(self)


__getattr__ = lacking("ir", "tedsl.graph")
__all__ = ["IRModule", "structural_equal", "transform"]

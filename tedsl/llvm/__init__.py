"""LLVM itself, for the code generator and the runtime alike: writing its IR, and its back ends."""

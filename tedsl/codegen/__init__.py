"""From loop IR to machine code: targets, LLVM IR, vector maths and the entry point."""

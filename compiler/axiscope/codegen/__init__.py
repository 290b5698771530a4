"""From loop nests to machine code, through LLVM."""

"""The built-in back ends. Planning imports them, so each loads LLVM or its driver only when it has to."""

"""Chat commands, one module each. A command reads its argument, calls an operation and words the result."""

"""The parts of `replay` and `mock`: the script in a capture, and what plays either side of it."""

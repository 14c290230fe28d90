"""The parts of `attach`."""

"""The parts of `replay`: the script in a capture, its player, and the comparison."""

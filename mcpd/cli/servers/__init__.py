"""The parts of the commands that define, start, stop and report on servers."""

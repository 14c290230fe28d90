"""A server's settings, and the files and variables that they come from."""

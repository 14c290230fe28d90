"""A child process as an upstream, with all that it starts in turn."""

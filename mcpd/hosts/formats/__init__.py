"""Where each host keeps its config, and how such a file is read and edited in place."""

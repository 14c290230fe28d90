"""The release number, which `mcpd.__version__` makes public."""

VERSION = "0.2.0"

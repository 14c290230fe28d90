"""The release number, which `mcpd.__version__` makes public."""

VERSION = "0.3.0"

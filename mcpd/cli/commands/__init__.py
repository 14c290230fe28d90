"""The commands, by job. `mcpd.cli` lists them, and loads a module when it is needed.

`call`, `send` and `connect` stand beside this package, whose import would cost each of them 1%.
"""

"""What mcpd makes of a tool's JSON Schema: typed arguments, signatures, outlines and examples."""

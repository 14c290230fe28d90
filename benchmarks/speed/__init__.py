"""mcpd beside its baselines and its peers, in one run. docs/benchmark.md has the method."""

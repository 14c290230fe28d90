"""Reads, checks and compares tools' JSON Schemas, and builds arguments and examples from them."""

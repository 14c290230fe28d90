"""Finds tools by a few words, for `find` and `find_tools`."""

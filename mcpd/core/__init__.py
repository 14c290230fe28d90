"""The rules of a shared session, with no I/O and no clock."""

"""A server's settings, and the files and variables that they come from.

`loader` reads the files, and `settings` turns each table into checked, frozen `Settings`, in which
`${VAR}` and `~` still stand. Only a start expands those `variables`: `environment` for a process,
and `web/endpoint.py` for a remote server. So two definitions are compared as they were written.
"""

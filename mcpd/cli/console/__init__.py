"""`mcpd attach`: a console for one server.

Three feeds fill the screen, each from a thread of its own: the server's log, the other clients'
traffic, and the console's `own_client`, which sends what is typed into the `input_line`. The `app`
takes their `lines` at a steady pace, so no flood can keep a person from typing.
"""

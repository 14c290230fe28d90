"""The asyncio side: sockets, pipes, processes, timers, logs and the control methods."""

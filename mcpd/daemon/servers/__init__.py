"""A named server and its instances: their starts, restarts and ends. Begin with `server`."""

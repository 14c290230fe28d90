"""The one way between any number of clients and one server. Begin with `router`."""

"""Saves hosts' entries as servers, and points the hosts at them."""

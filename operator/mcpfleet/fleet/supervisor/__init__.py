"""Keeps one connection to a server open, probed and catalogued."""

"""Runs a command or an image as a Deployment in its own namespace."""

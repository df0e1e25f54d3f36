"""Serves one stdio server over HTTP from inside its Pod."""

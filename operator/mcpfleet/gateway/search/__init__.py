"""Tool search: ranking by words and by meaning. It is imported on first use."""

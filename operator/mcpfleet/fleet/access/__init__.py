"""`spec.access`: which of a service's tools, prompts and resources a caller may use."""

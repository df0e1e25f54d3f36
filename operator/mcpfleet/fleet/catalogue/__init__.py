"""The tools, prompts and resources that a caller sees, and the service that each name leads to."""

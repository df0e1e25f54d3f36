"""Masks credentials in what servers send to callers, and changes nothing else."""

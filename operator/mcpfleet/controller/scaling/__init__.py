"""`scaleToZeroAfter`: when a server runs, and what is listed while it does not."""

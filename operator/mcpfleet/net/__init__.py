"""HTTP and the address policy. No other package knows the private parts of aiohttp."""

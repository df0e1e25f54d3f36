"""The transports to a server: stdio, Streamable HTTP and HTTP+SSE."""

"""Why a service cannot be used."""


class Failure(Exception):
    """A CamelCase `reason`, and a `message` that names the cause and the fix."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

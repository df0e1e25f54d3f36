class DevError(Exception):
    """The local cluster cannot start or do as asked. The message says what to do about it."""

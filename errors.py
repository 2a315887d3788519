"""The error that every interface shows to its user as it stands."""


class RestyleError(ValueError):
    """Input that cannot be used. The message is one line that names the value and the remedy."""

"""The doors. Each makes the attempts that the router gives it, and is imported when used."""

__all__: list[str] = []

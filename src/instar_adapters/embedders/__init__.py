"""Embedders: what turns texts into vectors, so that items can be found by meaning."""

__all__: list[str] = []

"""Embedders: what turns texts into vectors, so that items can be found by meaning."""

from instar_adapters.embedders._embedder import EmbedFunction

__all__ = ["EmbedFunction"]

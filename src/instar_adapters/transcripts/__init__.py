"""Reading chats as people have them on disk."""

from instar_adapters.transcripts._files import read_export

__all__ = ["read_export"]

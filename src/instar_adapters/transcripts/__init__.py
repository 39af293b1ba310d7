"""Reading chats as people have them on disk."""

from instar_adapters.transcripts._export import Export
from instar_adapters.transcripts._files import MAX_FILE_BYTES, read_export
from instar_adapters.transcripts._transcript import Transcript

__all__ = ["MAX_FILE_BYTES", "Export", "Transcript", "read_export"]

"""all-MiniLM-L6-v2 on ONNX Runtime, in this process. It needs the extra `local`."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

import anyio

from instar_adapters.embedders._embedder import Embedder, EmbedderFailed
from instar_proto.errors import ConfigError

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TRUNCATION = {"max_length": 256, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
_LOAD_WAIT_SECONDS = 30


class LocalEmbedder(Embedder):
    def __init__(self, folder: str | None) -> None:
        super().__init__("local")
        if not all(map(find_spec, _PACKAGES)):
            raise ConfigError(
                'embed = "local" needs an extra: pip install ".[local]", in the clone'
            )
        self._files = _files_in(Path(folder).expanduser()) if folder else None
        self._encode: Callable[[str], list[float]] | None = None
        self._loading = Lock()

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await anyio.to_thread.run_sync(self._embed, texts, abandon_on_cancel=True)

    def _embed(self, texts: list[str]) -> list[list[float]]:
        # A cancelled call's thread goes on, so threads must not pile up behind a slow download.
        if not self._loading.acquire(timeout=_LOAD_WAIT_SECONDS):
            raise EmbedderFailed("the model is still being downloaded")
        try:
            self._encode = self._encode or _load(*(self._files or _downloaded()))
        except Exception as error:
            where = "its folder" if self._files else f"{_REPOSITORY} on the Hugging Face hub"
            kind = type(error).__name__
            raise EmbedderFailed(f"the model could not be loaded from {where} ({kind})") from None
        finally:
            self._loading.release()
        return [self._encode(text) for text in texts]


def _files_in(folder: Path) -> tuple[Path, Path]:
    model = next((p for p in (folder / _MODEL, folder / "model.onnx") if p.is_file()), None)
    if model is None or not (folder / _TOKENIZER).is_file():
        raise ConfigError(f"embed: {folder} must hold model.onnx (or {_MODEL}) and {_TOKENIZER}")
    return model, folder / _TOKENIZER


def _downloaded() -> tuple[Path, Path]:
    hub = import_module("huggingface_hub")

    def fetch(name: str) -> Path:
        # The cache first, so that a start needs no network.
        cached = hub.try_to_load_from_cache(_REPOSITORY, name)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(_REPOSITORY, name))

    return fetch(_MODEL), fetch(_TOKENIZER)


def _load(model: Path, vocabulary: Path) -> Callable[[str], list[float]]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # Its idle threads spin, beside the host's own work.
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(_encode, session, _tokenizer(vocabulary))


def _tokenizer(file: Path) -> Any:
    """Release 1.0 of `tokenizers` changed its calls, but not the file, so the file is edited."""
    settings = json.loads(file.read_bytes()) | {"padding": None, "truncation": _TRUNCATION}
    tokenizer = import_module("tokenizers").Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _encode(session: Any, tokenizer: Any, text: str) -> list[float]:
    """The mean of the tokens' vectors. One text at a time needs no padding, and is no slower."""
    numpy = import_module("numpy")
    ids = numpy.array([tokenizer.encode(text).ids], dtype="int64")
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    tokens = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    vector: list[float] = tokens[0][0].mean(axis=0).tolist()
    return vector

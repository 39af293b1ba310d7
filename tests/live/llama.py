"""llama.cpp's server and Ollama on loopback with small real models, built once under `.cache/`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

CACHE = Path(__file__).parents[2] / ".cache" / "llama"
KEY = "test"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@contextmanager
def llama_server(log, *, embeddings=False):
    """Gives the server's root URL. Its output goes to the file `log`."""
    program, model = _program("llama-server"), _embedder() if embeddings else _model()
    port = _free_port()
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} -c 4096 -t 1 -np 1 --api-key {KEY}".split()
    options += ["--embeddings"] * embeddings
    with _running([program, "-m", model, *options], f"{url}/health", log):
        yield url


@contextmanager
def ollama_server(folder):
    """Gives the root URL of an Ollama with `smollm2`, `cramped` and `minilm`, kept in `folder`."""
    program, url = _program("ollama", "ollama"), f"http://127.0.0.1:{_free_port()}"
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))  # As its proxy, this keeps it from calling home.
        variables = {"HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        variables |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        with _running([program, "serve"], url, folder / "log", variables):
            cramped = f"{_model()}\nPARAMETER num_ctx 256"
            models = {"smollm2": _model(), "cramped": cramped, "minilm": _embedder()}
            for name, model in models.items():
                (folder / "Modelfile").write_text(f"FROM {model}\nPARAMETER num_thread 1\n")
                subprocess.run([program, "create", name], cwd=folder, env=variables, check=True)
            yield url


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running(command, health_url, log, variables=None):
    with log.open("w") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=variables, process_group=0
        )
    try:
        give_up_at = time.monotonic() + 90
        while not _is_healthy(health_url):
            assert server.poll() is None and time.monotonic() < give_up_at, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def _program(name, package="llama.cpp"):
    prefix = CACHE / package
    own = prefix / "bin" / name
    if found := shutil.which(name) or shutil.which(own):
        return found
    assert shutil.which("micromamba"), f"put {name}, or micromamba, on PATH"
    create = ["micromamba", "create", "-q", "-y", "-p", prefix, "--override-channels"]
    subprocess.run([*create, "-c", "conda-forge", f"{package}=*=cpu*"], check=True)
    return own


def _model():
    model = CACHE / "smollm2-135m-q8.gguf"
    if not model.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        wide, partial = CACHE / "f32.gguf", CACHE / "partial.gguf"
        _convert(wide)
        quantize = [_program("llama-quantize"), wide, partial, "Q8_0"]
        subprocess.run(quantize, check=True, capture_output=True)
        partial.rename(model)
        wide.unlink()
    return model


def _download(name, repository=_MODEL):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name, cache_dir=CACHE / "hub"))


def _convert(path):
    """conda-forge's build has no converter for this model, and the usual one needs torch."""
    import gguf

    config, tokenizer, chat = (
        json.loads(_download(f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])

    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in added else 1 for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(_download("model.safetensors").read_bytes()):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, where the checkpoint rotates halves.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    _write(writer)


def _embedder():
    import gguf

    model, partial = CACHE / "minilm.gguf", CACHE / "partial-minilm.gguf"
    if model.exists():
        return model
    config, tokenizer = (
        json.loads(_download(f"{name}.json", _EMBEDDER).read_bytes())
        for name in ("config", "tokenizer")
    )
    writer = gguf.GGUFWriter(partial, "bert")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)

    # llama.cpp marks the pieces that start a word, where WordPiece marks those that do not.
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_token_list(
        [t if t in special else t[2:] if t.startswith("##") else f"▁{t}" for t in tokens]
    )
    writer.add_token_types([3 if token in special else 1 for token in tokens])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in _tensors(_download("model.safetensors", _EMBEDDER).read_bytes()):
        if not name.startswith("pooler"):
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
    _write(writer)
    return partial.rename(model)


def _write(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(data):
    """The bfloat16 and float32 tensors of a safetensors file, as float32."""
    import numpy

    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") in ("BF16", "F32"):
            first, last = entry["data_offsets"]
            size = 2 if entry["dtype"] == "BF16" else 4
            bits = numpy.frombuffer(data, f"<u{size}", (last - first) // size, start + first)
            yield name, (bits.astype("<u4") << 32 - 8 * size).view("<f4").reshape(entry["shape"])

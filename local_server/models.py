"""Builds GGUF files from Hugging Face's SmolLM2 checkpoints. The conda package has no converter.

The weights are quantized to 8 bits: in bfloat16, the package's CPU build writes under one token a second.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from local_server import FOLDER

REPOSITORIES = {
    "tiny": "HuggingFaceTB/SmolLM2-135M-Instruct",  # only its tokenizer
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
# One layer of made-up weights counts tokens as a real model does, in a fraction of the time.
TINY = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
# It repeats one word. Random tokens can be broken UTF-8, which the server answers with status 500.
TINY_SAYS = "ok"

Tensors = Iterable[tuple[str, np.ndarray]]


def model_file(name: str) -> Path:
    """The GGUF file of a model in REPOSITORIES, downloaded and converted on first use."""
    target = FOLDER / f"{name}.gguf"
    if not target.exists():
        config = json.loads(_download(name, "config.json").read_bytes())
        tokenizer = json.loads(_download(name, "tokenizer.json").read_bytes())
        if name == "tiny":
            config |= TINY
            tensors = _tiny_tensors(config, tokenizer["model"]["vocab"][TINY_SAYS])
        else:
            tensors = _trained_tensors(_download(name, "model.safetensors"), config)
        unfinished = target.with_suffix(".part")
        _write(unfinished, config, tokenizer, tensors)
        unfinished.replace(target)
    return target


def _download(name: str, file: str) -> Path:
    repository = REPOSITORIES[name]
    return Path(hf_hub_download(repository, file, local_dir=FOLDER / repository.split("/")[1]))


def _tiny_tensors(config: dict, word: int) -> Tensors:
    width, inner = config["hidden_size"], config["intermediate_size"]
    shapes = {"token_embd": (config["vocab_size"], width), "output_norm": (width,)}
    shapes |= {f"blk.0.{part}": (width,) for part in ("attn_norm", "ffn_norm")}
    shapes |= {f"blk.0.attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
    shapes |= {"blk.0.ffn_gate": (inner, width), "blk.0.ffn_up": (inner, width), "blk.0.ffn_down": (width, inner)}
    tensors = {f"{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    tensors["output_norm.weight"][0] = tensors["token_embd.weight"][:, 0] = 1
    tensors["token_embd.weight"][word, 0] = 10  # the embedding is the output layer too
    return tensors.items()


def _trained_tensors(path: Path, config: dict) -> Iterator[tuple[str, np.ndarray]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in gguf.utility.SafetensorsLocal(path).tensors.items():
        # numpy has no bfloat16, which is the upper half of a float32.
        weights = (stored.mmap_bytes().view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(stored.shape)
        if count := heads.get(name.split(".")[-2]):
            # RoPE pairs each row with its neighbour in llama.cpp, and with the row half a head away in the checkpoint.
            weights = weights.reshape(count, 2, -1, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
        yield names.get_name(name, try_suffixes=[".weight"]), weights


def _write(path: Path, config: dict, tokenizer: dict, tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_vocabulary(writer, config, tokenizer)
    for name, weights in tensors:
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

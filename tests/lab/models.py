# SPDX-License-Identifier: GPL-3.0-or-later
"""Tiny GGUF models with random weights: real servers load them at once, and answer with printable junk."""

import array
import random
import struct

WIDTH, HIDDEN, BLOCKS = 64, 128, 2
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PRINTABLE = ["\u2581", *map(chr, range(33, 127))]
TOKENS = SPECIAL + BYTES + PRINTABLE
U32, I32, F32, TEXT, ARRAY = 4, 5, 6, 8, 9


def _pack(kind, value):
    if kind == TEXT:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if kind == ARRAY:
        inner, items = value
        return struct.pack("<IQ", inner, len(items)) + b"".join(_pack(inner, item) for item in items)
    return struct.pack({U32: "<I", I32: "<i", F32: "<f"}[kind], value)


def _metadata(name, embedding):
    return {
        "general.architecture": (TEXT, "llama"),
        "general.name": (TEXT, name),
        "general.file_type": (U32, 0),
        "llama.context_length": (U32, 32768),
        "llama.embedding_length": (U32, WIDTH),
        "llama.block_count": (U32, BLOCKS),
        "llama.feed_forward_length": (U32, HIDDEN),
        "llama.attention.head_count": (U32, 2),
        "llama.attention.head_count_kv": (U32, 2),
        "llama.attention.layer_norm_rms_epsilon": (F32, 1e-5),
        "llama.rope.dimension_count": (U32, 32),
        "llama.vocab_size": (U32, len(TOKENS)),
        **({"llama.pooling_type": (U32, 1)} if embedding else {}),
        "tokenizer.ggml.model": (TEXT, "llama"),
        "tokenizer.ggml.tokens": (ARRAY, (TEXT, TOKENS)),
        "tokenizer.ggml.scores": (ARRAY, (F32, [0.0] * len(TOKENS))),
        "tokenizer.ggml.token_type": (ARRAY, (I32, [2, 3, 3] + [6] * len(BYTES) + [1] * len(PRINTABLE))),
        "tokenizer.ggml.unknown_token_id": (U32, 0),
        "tokenizer.ggml.bos_token_id": (U32, 1),
        "tokenizer.ggml.eos_token_id": (U32, 2),
    }


def _tensors(rng):
    """Name, shape (columns first) and values."""

    def noise(columns, rows, deviation=0.02):
        return (columns, rows), [rng.gauss(0, deviation) for _count in range(columns * rows)]

    ones = (WIDTH,), [1.0] * WIDTH
    yield "token_embd", *noise(WIDTH, len(TOKENS))
    yield "output_norm", *ones
    # Only printable tokens score, so a reply never stops early.
    silent = [0.0] * WIDTH * len(SPECIAL + BYTES)
    yield "output", (WIDTH, len(TOKENS)), silent + noise(WIDTH, len(PRINTABLE), 1.0)[1]
    for block in range(BLOCKS):
        for name in ("attn_norm", "ffn_norm"):
            yield f"blk.{block}.{name}", *ones
        for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
            yield f"blk.{block}.{name}", *noise(WIDTH, WIDTH)
        for name in ("ffn_gate", "ffn_up"):
            yield f"blk.{block}.{name}", *noise(WIDTH, HIDDEN)
        yield f"blk.{block}.ffn_down", *noise(HIDDEN, WIDTH)


def write(path, embedding=False):
    metadata = _metadata(path.stem, embedding)
    tensors = list(_tensors(random.Random(path.stem)))
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for key, (kind, value) in metadata.items():
        head += _pack(TEXT, key) + _pack(U32, kind) + _pack(kind, value)
    for name, shape, values in tensors:
        head += _pack(TEXT, f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += array.array("f", values).tobytes()
    path.write_bytes(head + bytes(-len(head) % 32) + data)

"""Small GGUF files that llama.cpp loads, with weights of zero."""

import gguf
import numpy as np

# Hidden size, feed-forward width, vocabulary, heads and KV heads.
TINY = 256, 512, 512, 4, 2


def add_tokenizer(writer, vocabulary):
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3] + [6] * 256
    rest = vocabulary - len(tokens)
    writer.add_token_list(tokens + [f"w{i}" for i in range(rest)])
    writer.add_token_types(kinds + [1] * rest)
    writer.add_token_scores([0.0] * vocabulary)


def write_gguf(
    path, architecture="llama", layers=6, window=None, sizes=TINY, tied=False, **options
):
    """`options` go to the writer, as split_max_tensors does."""
    hidden, width, vocabulary, heads, kv_heads = sizes
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_name(f"tiny {architecture}")
    writer.add_context_length(16384)
    writer.add_embedding_length(hidden)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    if window:
        writer.add_sliding_window(window)
    add_tokenizer(writer, vocabulary)

    def matrix(name, rows, columns):
        kind = gguf.GGMLQuantizationType.Q8_0
        blocks = np.zeros(gguf.quant_shape_to_byte_shape((rows, columns), kind), np.uint8)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)

    def norm(name, size=hidden):
        writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))

    head = hidden // heads
    matrix("token_embd", vocabulary, hidden)
    if not tied:
        matrix("output", vocabulary, hidden)
    norm("output_norm")
    for block in (f"blk.{layer}" for layer in range(layers)):
        norm(f"{block}.attn_norm")
        norm(f"{block}.ffn_norm")
        if architecture == "gemma3":
            norm(f"{block}.attn_q_norm", head)
            norm(f"{block}.attn_k_norm", head)
            norm(f"{block}.post_attention_norm")
            norm(f"{block}.post_ffw_norm")
        matrix(f"{block}.attn_q", hidden, hidden)
        matrix(f"{block}.attn_k", head * kv_heads, hidden)
        matrix(f"{block}.attn_v", head * kv_heads, hidden)
        matrix(f"{block}.attn_output", hidden, hidden)
        matrix(f"{block}.ffn_gate", width, hidden)
        matrix(f"{block}.ffn_up", width, hidden)
        matrix(f"{block}.ffn_down", hidden, width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

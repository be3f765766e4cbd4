"""`write_model.py FILE LAYERS WIDTH HIDDEN HEADS KV_HEADS TOKENS` writes a Llama model in Q8_0.

Its weights are random, and repeat so that a recording of them is small. It runs in a root of
`make compat`.
"""

import sys

import gguf
import numpy as np

Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK_WEIGHTS, PERIOD = 32, 509  # the latter in blocks, and prime so that few rows are alike


def main(path: str, *shape: int) -> None:
    layers, width, hidden, heads, kv_heads, tokens = shape
    writer, chance = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(2048)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_vocab_size(tokens)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    def add_matrix(name: str, rows: int, columns: int) -> None:
        weights = chance.normal(0, columns**-0.5, (PERIOD, BLOCK_WEIGHTS)).astype(np.float32)
        blocks = gguf.quantize(weights, Q8_0)
        data = np.resize(blocks, (rows, columns // BLOCK_WEIGHTS * blocks.shape[1]))
        writer.add_tensor(f"{name}.weight", data, raw_dtype=Q8_0)

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", chance.normal(1, 0.1, width).astype(np.float32))

    add_matrix("token_embd", tokens, width)
    add_norm("output_norm")
    narrow = width // heads * kv_heads
    matrices = {"attn_q": width, "attn_k": narrow, "attn_v": narrow, "attn_output": width}
    matrices |= {"ffn_gate": hidden, "ffn_up": hidden}
    for layer in (f"blk.{number}" for number in range(layers)):
        add_norm(f"{layer}.attn_norm")
        add_norm(f"{layer}.ffn_norm")
        for name, rows in matrices.items():
            add_matrix(f"{layer}.{name}", rows, width)
        add_matrix(f"{layer}.ffn_down", width, hidden)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

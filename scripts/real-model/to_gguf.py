"""Fetch a SmolLM2 Instruct model and write it as a Q8_0 GGUF. No torch needed.

usage: to_gguf.py REPO OUT.gguf      needs: gguf, numpy, huggingface_hub
"""

import json
import sys

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

repo, out = sys.argv[1:]


def load(name):
    with open(hf_hub_download(repo, name), encoding="utf-8") as f:
        return json.load(f)


cfg, tok = load("config.json"), load("tokenizer.json")
heads, kv_heads = cfg["num_attention_heads"], cfg["num_key_value_heads"]

w = gguf.GGUFWriter(out, "llama")
w.add_name(repo.split("/")[-1])
w.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
w.add_context_length(cfg["max_position_embeddings"])
w.add_embedding_length(cfg["hidden_size"])
w.add_feed_forward_length(cfg["intermediate_size"])
w.add_block_count(cfg["num_hidden_layers"])
w.add_head_count(heads)
w.add_head_count_kv(kv_heads)
w.add_rope_freq_base(cfg["rope_theta"])
w.add_rope_dimension_count(cfg["hidden_size"] // heads)
w.add_layer_norm_rms_eps(cfg["rms_norm_eps"])

vocab = sorted(tok["model"]["vocab"], key=tok["model"]["vocab"].get)
special = {t["content"] for t in tok["added_tokens"] if t["special"]}
w.add_tokenizer_model("gpt2")
w.add_tokenizer_pre("smollm")
w.add_token_list(vocab)
w.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in vocab])
w.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tok["model"]["merges"]])
w.add_bos_token_id(cfg["bos_token_id"])
w.add_eos_token_id(cfg["eos_token_id"])
w.add_add_bos_token(False)
w.add_chat_template(load("tokenizer_config.json")["chat_template"])

raw = np.memmap(hf_hub_download(repo, "model.safetensors"), np.uint8, "r")
start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
index = json.loads(raw[8:start].tobytes())
index.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, cfg["num_hidden_layers"])
for key, meta in index.items():
    assert meta["dtype"] == "BF16", meta
    lo, hi = meta["data_offsets"]
    bits = np.array(raw[start + lo : start + hi]).view(np.uint16).astype(np.uint32) << 16
    t = bits.view(np.float32).reshape(meta["shape"])
    if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp interleaves the rotary halves
        n = heads if "q_proj" in key else kv_heads
        t = t.reshape(n, 2, -1, t.shape[1]).swapaxes(1, 2).reshape(t.shape)
    name = names.get_name(key, try_suffixes=(".weight",))
    if t.ndim == 1:
        w.add_tensor(name, t)
    else:
        q8 = gguf.GGMLQuantizationType.Q8_0
        w.add_tensor(name, gguf.quants.quantize(t, q8), raw_dtype=q8)

w.write_header_to_file()
w.write_kv_data_to_file()
w.write_tensors_to_file()
w.close()

"""Under `memprof exec`: tries each setting on stdin in Transformers, and prints what it saves."""

import json
import sys

import torch
import transformers
from transformers_peaks import build, start_afresh

LOADING = ("attn_implementation", "dtype", "quantization_config")


def peak(folder, batch, context, settings):
    start_afresh()
    loading = {name: value for name, value in settings.items() if name in LOADING}
    options = {name: value for name, value in settings.items() if name not in LOADING}
    if "quantization_config" in loading:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, device_map="cuda", use_kernels=False, **loading
        )
    else:
        model = build(folder, **loading)
    torch.cuda.reset_peak_memory_stats()
    tokens = torch.full((batch, context - 2), 5, device="cuda")
    model.generate(tokens, max_new_tokens=3, do_sample=False, disable_compile=True, **options)
    return torch.cuda.max_memory_allocated()


def arguments(text):
    names = {"torch": torch, "BitsAndBytesConfig": transformers.BitsAndBytesConfig}
    return eval(f"dict({text})", names)


for case in json.load(sys.stdin):
    given = case["folder"], case["batch"], case["context"]
    before = peak(*given, arguments(case["base"]))
    saved = {}
    for setting in case["settings"]:
        try:
            saved[setting] = before - peak(*given, arguments(case["base"]) | arguments(setting))
        except Exception as error:
            saved[setting] = repr(error)[:300]
    print(json.dumps(saved))

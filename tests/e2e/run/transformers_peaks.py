"""Under `memprof exec`: generates for each case on stdin, and prints its peak and its cache."""

import gc
import json
import sys

import torch
import transformers

# cuDNN's workspace for linear attention's convolution is only assumed here.
torch.backends.cudnn.enabled = False


def cache_bytes(cache):
    storages = {}
    for layer in cache.layers:
        for value in vars(layer).values():
            for tensor in value.values() if isinstance(value, dict) else [value]:
                if isinstance(tensor, torch.Tensor) and tensor.dim() > 1:
                    storages[tensor.untyped_storage().data_ptr()] = (
                        tensor.untyped_storage().nbytes()
                    )
    return sum(storages.values())


def build(folder, dtype, **settings):
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        auto = transformers.AutoModelForCausalLM
        auto = (
            auto
            if type(config) in auto._model_mapping
            else transformers.AutoModelForImageTextToText
        )
        model = auto.from_config(config, dtype=dtype, **settings)
    model.to_empty(device="cuda").eval().tie_weights()
    return model


def measure(model, batch, context, new_tokens, **options):
    torch.cuda.reset_peak_memory_stats()
    tokens = torch.full((batch, context - new_tokens), 5, device="cuda")
    # The last token that is picked is not fed back.
    output = model.generate(
        tokens,
        max_new_tokens=new_tokens + 1,
        do_sample=False,
        disable_compile=True,
        return_dict_in_generate=True,
        **options,
    )
    [cache] = [value for value in output.values() if isinstance(value, transformers.Cache)]
    peaks = torch.cuda.memory_stats()
    return {
        "peak_bytes": peaks["requested_bytes.all.peak"],
        "peak_reserved_bytes": peaks["reserved_bytes.all.peak"],
        "kv_cache_bytes": cache_bytes(cache),
    }


def start_afresh():
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()


if __name__ == "__main__":
    for case in json.load(sys.stdin):
        print(json.dumps(measure(build(**case["model"]), **case["generate"])))
        start_afresh()

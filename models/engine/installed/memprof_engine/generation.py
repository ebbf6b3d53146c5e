"""One workload, in the settings of Transformers' own `generate`."""

import inspect
import statistics
import time
from typing import Any

import torch
import transformers

from .refusal import RefusalError


def generate(model: Any, workload: dict[str, Any], **options: Any) -> Any:
    """Returns its output, which holds the cache."""
    batch, new_tokens = workload["batch"], workload["new_tokens"]
    if workload.get("kv_cache") in ("static", "preallocated"):
        options["cache_implementation"] = "static"
    if chunk := workload.get("prefill_chunk"):
        # Transformers counts the tokens of one sequence.
        options["prefill_chunk_size"] = max(1, chunk // batch)
    if workload.get("logits") == "all":
        if "logits_to_keep" not in inspect.signature(model.forward).parameters:
            raise RefusalError("--logits all changes nothing: this model always makes them all")
        options["logits_to_keep"] = 0
    # Special tokens lie at the ends of a vocabulary.
    token = model.get_input_embeddings().num_embeddings // 3
    prompt = torch.full((batch, workload["context"] - new_tokens), token, device="cuda")
    # With no token that ends a text, and nothing that the config adds to plain decoding.
    model.generation_config = transformers.GenerationConfig()
    # The last token that is picked is not fed back.
    return model.generate(
        prompt,
        max_new_tokens=new_tokens + 1,
        do_sample=False,
        use_cache=True,
        disable_compile=True,
        return_dict_in_generate=True,
        **options,
    )


def _now_ms() -> float:
    torch.cuda.synchronize()
    return 1e3 * time.perf_counter()


def time_phases(model: Any, workload: dict[str, Any], repeats: int, on_step: Any) -> dict[str, Any]:
    first_tokens: list[float] = []

    def note_first_token(tokens: Any, *_: Any, **__: Any) -> bool:
        if tokens.shape[1] == workload["context"] - workload["new_tokens"] + 1:
            first_tokens.append(_now_ms())
        return False

    samples: dict[str, list[float]] = {"prefill": [], "decode": []}
    watcher = transformers.StoppingCriteriaList([note_first_token])
    # The allocator's cache settles only in the second pass.
    for count in range(repeats + 1):
        on_step(f"timing {count}/{repeats}" if count else "warming up")
        start = _now_ms()
        generate(model, workload, stopping_criteria=watcher)
        if count:
            samples["decode"].append(_now_ms() - first_tokens[-1])
            samples["prefill"].append(first_tokens[-1] - start)
    return {
        phase: {"source": "measured", "median_ms": statistics.median(times), "samples_ms": times}
        for phase, times in samples.items()
    }

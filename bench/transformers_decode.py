"""Run above the virtual GPU: times Transformers' decode for each request on stdin.

It is a bare loop over the model, which is faster than `generate`.
"""

import json
import sys
import time
from contextlib import nullcontext
from typing import Any

import torch
import transformers


def events_so_far() -> int:
    stats = torch.cuda.memory_stats()
    return int(stats["allocation.all.allocated"] + stats["allocation.all.freed"])


class EmptyMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs) if kwargs else func(*args)


def decode(
    model: Any, tokens: int, profile: bool = False, mode: bool = False, history: bool = False
) -> dict[str, float]:
    output = model(torch.zeros(1, 12, dtype=torch.long, device="cuda"), logits_to_keep=1)
    for_categories = {"profile_memory": True, "record_shapes": True, "with_stack": True}
    profiler = torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], **for_categories
    )
    events = events_so_far()
    with profiler if profile else EmptyMode() if mode else nullcontext():
        start = time.process_time()
        for _ in range(tokens):
            if history:
                torch.cuda.memory._record_memory_history("all", "alloc", "python")
            token = output.logits[:, -1].float().argmax(-1, keepdim=True)
            output = model(token, past_key_values=output.past_key_values)
            if history:
                torch.cuda.memory._snapshot()
                torch.cuda.memory._record_memory_history(None)
        seconds = time.process_time() - start
    return {"ms": 1e3 * seconds, "events": events_so_far() - events}


def main() -> None:
    config = transformers.AutoConfig.for_model(**json.loads(sys.argv[1]))
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    with torch.inference_mode():
        for line in sys.stdin:
            print(json.dumps({"result": decode(model, **json.loads(line))}), flush=True)


if __name__ == "__main__":
    main()

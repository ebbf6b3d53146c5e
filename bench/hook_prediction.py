"""Run under `exec`: the processor time of `generate`, with and without recording its operators."""

import json
import sys
import time
from statistics import median
from unittest.mock import patch

import torch
import transformers
from memprof_hook.timing.recorder import Recorder


def main() -> None:
    config = transformers.AutoConfig.for_model(**json.loads(sys.argv[1]))
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    ids = torch.ones(1, 128, dtype=torch.long, device="cuda")

    def seconds() -> float:
        began = time.process_time()
        model.generate(ids, min_new_tokens=8, max_new_tokens=8)
        return time.process_time() - began

    pairs = []
    for _ in range(9):
        recorded = seconds()
        with patch.object(Recorder, "note", lambda *_: None):
            pairs.append((recorded, seconds()))
    print(json.dumps([median(times) for times in zip(*pairs, strict=True)]))


if __name__ == "__main__":
    main()

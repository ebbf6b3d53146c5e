"""GRPO in TRL. usage: grpo.py FOLDER SETTINGS..., which are as advice words them."""

import re
import sys

import datasets
import tokenizers
import transformers
from trl import GRPOConfig, GRPOTrainer

arguments = {"max_steps": 2, "save_strategy": "no", "bf16": True, "disable_tqdm": True}
for setting in sys.argv[2:]:
    arguments |= eval("dict(" + re.sub(r"with (\d+) times the (\w+)", r"\2=\1", setting) + ")")
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0, "cat": 1}, "cat"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
prompts = datasets.Dataset.from_dict({"prompt": ["cat " * arguments.pop("length")] * 256})
GRPOTrainer(
    sys.argv[1],
    lambda completions, **_: [float(place) for place in range(len(completions))],
    GRPOConfig("trained", **arguments),
    prompts,
    processing_class=tokenizer,
).train()

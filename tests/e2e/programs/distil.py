"""Trainer beside a frozen teacher, on passes of twice its batch, as in DPO."""

import sys

import torch
import transformers as hf

SIZES = {"vocab_size": 500, "hidden_size": 512, "num_hidden_layers": 4, "num_attention_heads": 8}
SIZES |= {"num_key_value_heads": 8, "intermediate_size": 2048}


class Distiller(hf.Trainer):
    def compute_loss(self, model, inputs, **_):
        ids = inputs["input_ids"].repeat(2, 1)
        with torch.no_grad():
            target = teacher(ids).logits
        return (model(ids).logits - target).square().mean()


config = hf.AutoConfig.for_model(sys.argv[1], **SIZES)
student, teacher = (hf.AutoModelForCausalLM.from_config(config).cuda() for _ in range(2))
options = hf.TrainingArguments("trained", per_device_train_batch_size=4)
rows = [{"input_ids": torch.ones(64, dtype=torch.long)}] * 64
Distiller(student, options, train_dataset=rows).train()

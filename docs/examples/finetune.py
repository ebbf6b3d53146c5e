"""An ordinary fine-tune with Transformers' Trainer. Nothing in it knows of memprof."""

import argparse

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--qlora", action="store_true")
flags = parser.parse_args()

four_bits = transformers.BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.bfloat16,
)
model = transformers.AutoModelForCausalLM.from_pretrained(
    flags.model, device_map=0, quantization_config=four_bits if flags.qlora else None
)
if flags.qlora:
    import peft

    model = peft.prepare_model_for_kbit_training(model)
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))

# In place of a data set: the longest sequences that it would have.
text = torch.randint(1000, (flags.length,))
transformers.Trainer(
    model,
    transformers.TrainingArguments("tuned", per_device_train_batch_size=flags.batch, bf16=True),
    train_dataset=[{"input_ids": text, "labels": text}] * 100_000,
).train()

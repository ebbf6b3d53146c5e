"""torchtune's single-device recipes, on packed rows of random tokens.

usage: tune.py CASE, where CASE is JSON from speed.py
"""

import json
import sys
from types import SimpleNamespace
from typing import Any

import bitsandbytes
import torch
from torchtune import modules, training
from torchtune.models import llama3_1, llama3_2
from torchtune.modules import attention_utils, peft

# About that of Alpaca's examples, which the recipes pack.
DOCUMENT_TOKENS = 256
case = SimpleNamespace(**json.loads(sys.argv[1]))
device = torch.device("cuda")


def build() -> Any:
    family = llama3_1 if case.builder.startswith("llama3_1") else llama3_2
    if not case.lora_rank:
        return getattr(family, case.builder)()
    model = getattr(family, f"lora_{case.builder}")(
        ["q_proj", "v_proj", "output_proj"],
        apply_lora_to_mlp=True,
        lora_rank=case.lora_rank,
        quantize_base=case.quantised,
    )
    peft.set_trainable_params(model, peft.get_adapter_params(model))
    return model


def optimizer_of(parameters: list[Any]) -> Any:
    if case.optimizer == "AdamW":
        return torch.optim.AdamW(parameters, fused=True)
    return getattr(bitsandbytes.optim, case.optimizer)(parameters)


with training.set_default_dtype(torch.bfloat16), device:
    model = build()
loss_of = modules.loss.CEWithChunkedOutputLoss() if case.chunked else torch.nn.CrossEntropyLoss()
if case.chunked:
    model.set_num_output_chunks(loss_of.num_output_chunks)
training.compile_model(model, verbose=False)
loss_of = training.compile_loss(loss_of, verbose=False)
if case.checkpointing:
    training.set_activation_checkpointing(model, {modules.TransformerSelfAttentionLayer})
activations = training.get_act_offloading_ctx_manager(model, case.offloading)
trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
if case.in_backward:
    training.register_optim_in_bwd_hooks(model, {each: optimizer_of([each]) for each in trainable})
optimizer = None if case.in_backward else optimizer_of(trainable)

documents = torch.full((case.length // DOCUMENT_TOKENS,), DOCUMENT_TOKENS)
for _ in range(2):
    tokens = torch.randint(1000, (case.batch, case.length)).to(device)
    positions = (torch.arange(case.length) % DOCUMENT_TOKENS).repeat(case.batch, 1).to(device)
    mask = attention_utils.packed_block_causal_mask([documents] * case.batch)
    with activations:
        logits = model(tokens, mask=mask, input_pos=positions)
    loss = (
        loss_of(logits, tokens) if case.chunked else loss_of(logits.flatten(0, 1), tokens.flatten())
    )
    del logits
    loss.backward()
    if optimizer is not None:
        training.scale_grads(model, torch.ones((), device=device))
        optimizer.step()
        optimizer.zero_grad()

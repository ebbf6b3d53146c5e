"""The decoder computes what Transformers computes."""

import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
import transformers
from checkpoints import VARIANTS, save_random
from harness import BUILD

BATCH, CONTEXT, NEW_TOKENS = 2, 24, 11
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])


def our_logits(folder, tokens, option_sets, scratch, device="cpu"):
    tokens.numpy().tofile(scratch / "tokens")
    base = {"dtype": "fp32", "batch": BATCH, "context": tokens.shape[1], "new_tokens": NEW_TOKENS}
    subprocess.run(
        [BUILD / "tests" / "dump_logits", folder, scratch / "tokens", scratch / "logits", device],
        input="".join(json.dumps(base | options) + "\n" for options in option_sets),
        text=True,
        check=True,
    )
    return [np.fromfile(scratch / f"logits.{n}", np.float32) for n in range(len(option_sets))]


@torch.inference_mode()
def their_logits(model, tokens, attention):
    model.set_attn_implementation(attention if model._supports_sdpa else "eager")
    prompt = tokens.shape[1] - NEW_TOKENS
    output = model(tokens[:, :prompt], use_cache=True)
    logits = [output.logits]
    for position in range(prompt, tokens.shape[1]):
        output = model(tokens[:, position, None], cache=output.cache)
        logits.append(output.logits)
    return torch.cat(logits, 1).numpy()


def draw_tokens(vocabulary, context=CONTEXT):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(3, vocabulary, (BATCH, context), generator=generator)


def aligned(ours, theirs):
    """Ours lack the prompt's earlier positions, unless all were asked for in one step."""
    ours = ours.reshape(BATCH, -1, theirs.shape[-1])
    assert ours.shape[1] > NEW_TOKENS
    return ours, theirs[:, -ours.shape[1] :]


EVERY_OPTION = [
    runtime
    | {"kv_cache": cache, "attention": attention, "prefill_chunk": chunk}
    | {"logits": "all" if chunk != 2 else "last"}
    for runtime, cache, attention, chunk in itertools.product(
        [{"runtime_version": "5.27"}, {"runtime_version": "5.9"}, {"runtime": "server"}],
        ["dynamic", "static"],
        ["fused", "repeat-kv", "eager"],
        [None, 2, 10, 18],
    )
]


@on_each_device
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_random_checkpoint_matches_with_every_option(variant, device, tmp_path):
    model = save_random(variant, tmp_path / "model")
    tokens = draw_tokens(200)
    capped = their_logits(model, tokens, "eager")
    for module in model.modules():
        module.attn_logit_softcapping = None
    uncapped = their_logits(model, tokens, "sdpa")
    results = our_logits(tmp_path / "model", tokens, EVERY_OPTION, tmp_path, device)
    for options, ours in zip(EVERY_OPTION, results, strict=True):
        # Fused kernels leave out a soft cap, so today's Transformers does not use them for one.
        eager = options["attention"] == "eager" or options.get("runtime_version") == "5.27"
        expected = capped if eager else uncapped
        np.testing.assert_allclose(
            *aligned(ours, expected), atol=1e-3, rtol=0, err_msg=str(options)
        )


def test_linear_attention_carries_its_state_across_chunks(tmp_path):
    model = save_random("qwen3_next", tmp_path / "model", {"max_position_embeddings": 256})
    # Slow decay, so that the first chunk still counts in the last.
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data -= 7
    model.save_pretrained(tmp_path / "model")
    tokens = draw_tokens(200, context=211)
    theirs = their_logits(model, tokens, "sdpa")
    cases = [
        {"runtime": runtime, "prefill_chunk": chunk, "logits": "all"}
        for runtime in ("transformers", "server")
        for chunk in (None, 140)
    ]
    for ours in our_logits(tmp_path / "model", tokens, cases, tmp_path):
        np.testing.assert_allclose(*aligned(ours, theirs), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "variant", ["gpt_oss", "qwen3_5_moe", "qwen3_next", "deepseek_v2", "deepseek_v3"]
)
@torch.inference_mode()
def test_the_cache_holds_the_same_bytes(variant, memprof, tmp_path):
    model = save_random(variant, tmp_path / "model").to(torch.bfloat16)
    tokens = draw_tokens(200)
    cache = model(tokens[:, :-1], use_cache=True).cache
    model(tokens[:, -1:], cache=cache)

    def held(*names):
        tensors = [getattr(layer, name, None) for layer in cache.layers for name in names]
        tensors = [t for one in tensors for t in (one.values() if isinstance(one, dict) else [one])]
        return sum(t.untyped_storage().nbytes() for t in tensors if t is not None)

    flags = f"--device cpu --repeats 0 --dtype bf16 --batch {BATCH} --context {CONTEXT}"
    memory = memprof.runs("--model model --weights real --new-tokens 1", flags)[0]["memory"]
    state = held("conv_states", "recurrent_states")
    assert memory["kv_cache_bytes"] == held("keys", "values") + state
    assert memory.get("recurrent_state_bytes", 0) == state


@on_each_device
@pytest.mark.parametrize(
    "variant", ["gpt2", "phi3", "qwen2_moe", "gpt_oss", "qwen3_5_text", "deepseek_v2"]
)
def test_lower_precision_stays_close(variant, device, tmp_path):
    # With all five experts active, rounding cannot send a token to another one.
    overrides = {"num_experts_per_tok": 5} if variant == "gpt_oss" else {}
    model = save_random(variant, tmp_path / "model", overrides)
    tokens = draw_tokens(200)
    theirs = their_logits(model, tokens, "sdpa")
    cases = [
        ({"dtype": "fp16"}, 0.01),
        ({"dtype": "bf16"}, 0.1),
        ({"dtype": "int8"}, 0.05),
        ({"dtype": "int4"}, 0.6),
        ({"dtype": "fp8"}, 0.2),
        ({"dtype": "int8", "runtime": "server"}, 0.05),
        ({"kv_dtype": "fp8"}, 0.15),
        ({"kv_dtype": "fp8", "runtime": "server", "prefill_chunk": 10}, 0.15),
        ({"kv_dtype": "int8"}, 0.05),
        ({"kv_dtype": "int8", "runtime": "server", "prefill_chunk": 10}, 0.05),
    ]
    option_sets = [options for options, _ in cases]
    results = our_logits(tmp_path / "model", tokens, option_sets, tmp_path, device)
    for (options, limit), result in zip(cases, results, strict=True):
        ours, expected = aligned(result, theirs)
        assert 0 < np.abs(ours - expected).mean() / np.abs(expected).mean() < limit, options


def test_distilgpt2_matches(distilgpt2, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(distilgpt2, dtype=torch.float32)
    tokens = draw_tokens(50257)
    [ours] = our_logits(distilgpt2, tokens, [{"logits": "all"}], tmp_path)
    np.testing.assert_allclose(
        *aligned(ours, their_logits(model, tokens, "sdpa")), atol=1e-3, rtol=0
    )

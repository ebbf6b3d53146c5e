"""What people run, with random weights and nothing downloaded.

usage: workloads.py NAME
"""

import sys

import torch
import transformers as hf

SMALL = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4, "vocab_size": 32000}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 2}


def on_gpu(kind, config):
    with torch.device("cuda"):
        return kind.from_config(config, dtype=torch.bfloat16).eval()


def generate(config, **options):
    prompt = torch.full((2, 256), 5, device="cuda")
    model = on_gpu(hf.AutoModelForCausalLM, config)
    output = model.generate(prompt, attention_mask=prompt > 0, max_new_tokens=8, **options)
    assert output.shape == (2, 264)


def static_cache():
    generate(hf.LlamaConfig(**SMALL), cache_implementation="static")


def experts():
    generate(hf.MixtralConfig(**SMALL))


def resnet():
    import torchvision

    model = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scaler = torch.amp.GradScaler()
    for _ in range(2):
        with torch.autocast("cuda"):
            logits = model(torch.ones(64, 3, 224, 224).cuda())
            loss = torch.nn.functional.cross_entropy(logits, torch.zeros(64).long().cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        print(float(loss.detach()))


@torch.no_grad()
def vit():
    model = on_gpu(hf.AutoModelForImageClassification, hf.ViTConfig())
    model(torch.ones(32, 3, 224, 224).cuda())


def whisper():
    model = on_gpu(hf.AutoModelForSpeechSeq2Seq, hf.WhisperConfig())
    model.generate(torch.ones(2, 80, 3000).cuda().bfloat16(), max_new_tokens=8)


def sft(**options):
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0, "word": 1}, "word"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trl.SFTTrainer(
        hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL)),
        trl.SFTConfig("trained", gradient_accumulation_steps=2, **options),
        train_dataset=datasets.Dataset.from_dict({"text": ["word " * 200] * 32}),
        processing_class=hf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end"),
    ).train()


def paged_optimiser():
    sft(optim="paged_adamw_8bit")


globals()[sys.argv[1]]()

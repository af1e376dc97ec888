"""One rank of a run under Hugging Face's tools, which prints digests of its final weights.

usage: trainer_rank.py trainer|accelerate FOLDER [resume]

Both tools save on the first rank alone. The other rank does not wait for the last checkpoint.
"""

import hashlib
import sys
import time

import torch
import torch.distributed as dist
from accelerate import Accelerator
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import fp8d
from support import bits

TOOL, ROOT, *RESUME = sys.argv[1:]
DATA = [{"input_ids": ids, "labels": ids} for ids in torch.arange(64 * 8).view(64, 8) * 7 % 61]


def build(sharding):
    torch.manual_seed(len(RESUME))
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 61}
    config = LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    group = dist.group.WORLD if sharding == "process_group" else None
    return LlamaForCausalLM(config).bfloat16(), {
        "lr": 0.01,
        "moments": "fp8",
        "process_group": group,
    }


def with_trainer(sharding, folder):
    options = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "ddp_backend": "gloo"}
    arguments = TrainingArguments(folder, max_steps=4, save_steps=2, **options)
    model, settings = build(sharding)
    trainer = Trainer(
        model, arguments, train_dataset=DATA, optimizer_cls_and_kwargs=(fp8d.optim.AdamW, settings)
    )
    trainer.train(f"{folder}/checkpoint-2" if RESUME else None)
    return model


def with_accelerate(sharding, folder):
    accelerator = Accelerator(cpu=True)
    model, settings = build(sharding)
    wrapped, optimizer = accelerator.prepare(
        model, fp8d.optim.AdamW(model.parameters(), **settings)
    )
    if RESUME:
        accelerator.load_state(f"{folder}/1")
    for step in range(2 * len(RESUME), 4):
        ids = DATA[2 * step + accelerator.process_index]["input_ids"][None]
        optimizer.zero_grad()
        accelerator.backward(wrapped(ids, labels=ids).loss)
        optimizer.step()
        time.sleep(2 if step == 3 and accelerator.is_main_process else 0)
        accelerator.save_state(f"{folder}/{step}")
    return model


for how in ("ddp", "process_group"):
    trained = (with_trainer if TOOL == "trainer" else with_accelerate)(how, f"{ROOT}/{how}")
    digest = hashlib.sha256(b"".join(bits(param)[1] for param in trained.parameters()))
    sys.stdout.write(f"weights {how} {digest.hexdigest()}\n")

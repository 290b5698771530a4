"""Jobs for every framework, and what a real shell makes of their scripts."""

import os
import random
import subprocess
from itertools import islice

from axiscope.documents.workloads import Workload
from axiscope.export.launch import Job, refusal_of
from axiscope.export.launch.frameworks import BY_NAME
from axiscope.export.launch.layout import layout_of
from axiscope.export.launch.torchtitan_models import FLAVORS
from axiscope.frontends.huggingface import read_architecture

CONFIGS = [flavor.config() for flavor in FLAVORS] + [
    {"model_type": family} for family in ("gpt2", "mistral", "qwen2", "phi3", "mixtral", "qwen2_moe", "glm4_moe")
]
ENVIRONMENT = {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "HF_ASSETS": ".", "MODEL": "model"}
RECORDER = 'torchrun() { printf "%s\\0" "$@"; }; vllm() { torchrun "$@"; }; python() { torchrun "$@"; }\n'
SLURM_JOB = """#!/bin/bash
#SBATCH --nodes=8
#SBATCH --gres=gpu:h100:8
export CUDA_DEVICE_MAX_CONNECTIONS=1
TP=${1:-4}
MODEL_ARGS=(
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336  # Llama's
    --num-attention-heads 32 --group-query-attention --num-query-groups 8
    --swiglu --untie-embeddings-and-output-weights --vocab-size 128256
)
PARALLEL="--tensor-model-parallel-size $TP --pipeline-model-parallel-size 4 \\
    --num-layers-per-virtual-pipeline-stage 2"
PARALLEL+=" --sequence-parallel --use-distributed-optimizer"
srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 \\
    --master_addr $(scontrol show hostnames | head -n 1) \\
    "$HOME"/Megatron-LM/pretrain_gpt.py "${MODEL_ARGS[@]}" ${PARALLEL} --bf16 \\
    --micro-batch-size 2 --global-batch-size $((4 * 64)) --seq-length 8192 --data-path $DATA --wandb-project x
"""


def job_with(config, parallel, workload, dims, checkpoint=None):
    """With about equal stages, so that nothing has to be planned."""
    model = read_architecture(config)
    layout = layout_of(workload["kind"], parallel, workload, dims)
    parts = layout.pp * layout.chunks
    layers = [(model.layers + part) // parts for part in range(parts)]
    return Job(model, config, layout, Workload(**workload), layers, "bfloat16", None, checkpoint, None, 8, [])


def random_jobs(framework, seed=0):
    """Those that Axiscope can plan, each with the reason why the framework refuses it, or None."""
    pick = random.Random(seed).choice
    configs = [config for config in CONFIGS if config["model_type"] in BY_NAME[framework].families]
    while True:
        config, kind = pick(configs), pick(BY_NAME[framework].kinds)
        parallel = {degree: pick([1, 1, 2, 4, 8]) for degree in ("pp", "dp")}
        parallel |= {"fsdp": pick([1, 1, 1, 4]), "cp": pick([1, 1, 2]), "tp": pick([1, 2, 3, 4, 8, 16])}
        group = parallel["dp"] * parallel["fsdp"] * parallel["cp"] * parallel["tp"]
        if read_architecture(config).experts:
            parallel["ep"] = pick([1, parallel["tp"], group, max(group // 2, 1) if group % 2 == 0 else 1])
        parallel |= {"sequence": pick([True, False]), "context": pick(["gather", "all_to_all"])}
        workload, dims = {"kind": kind}, {"batch": 256, "context" if kind == "decode" else "seq": 1024}
        if kind == "train":
            parallel |= {"zero": pick([0, 1, 2]), "schedule": pick(["1f1b", "interleaved", "gpipe", "zero_bubble"])}
            workload |= {"microbatches": pick([8, 16]), "recompute": pick(["none", "selective", "full"])}
        job = job_with(config, parallel, workload, dims)
        if 0 in job.layers:
            continue
        yield job, refusal_of(framework, job.model, kind, parallel, workload, dims)


def accepted_jobs(framework, count):
    return islice((job for job, refusal in random_jobs(framework) if refusal is None), count)


def arguments_of(script, folder):
    """What bash hands to the launcher, which is replaced by a function that prints it."""
    environment = ENVIRONMENT | {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        ["bash"], input=RECORDER + script, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split("\0")[:-1]

"""Commands as people have them."""

import json
import random
import time

import pytest
from typer.testing import CliRunner

import axiscope
from axiscope_cli.commands import commands
from launch.cases import SLURM_JOB

OLD_TOML = """
[model]
name = "llama3"
flavor = "70B"
[training]
local_batch_size = 2  # each
seq_len = 8192
[parallelism]
data_parallel_replicate_degree = 2
data_parallel_shard_degree = 4
tensor_parallel_degree = 8
[activation_checkpoint]
mode = "full"
"""


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve Qwen/Qwen3-32B --tensor-parallel-size 4 --pipeline-parallel-size 2",
        "$ CUDA_VISIBLE_DEVICES=0,1 vllm serve \u201cQwen/Qwen3-32B\u201d "
        "\u2014tensor-parallel-size=4\u00a0\u2013pp 2 > log 2>&1 &",
        "```bash\r\nvllm serve Qwen/Qwen3-32B \\  \r\n  -tp 4 \\\r\n  # -dp 8 \\\r\n  -pp 2 | tee log\r\n```",
        "vllm serve Qwen/Qwen3-32B\n  --tensor_parallel_size 4\n  -pp 2",
        "vllm serve Qwen/Qwen3-32B \\ -tp 1 \\ -tp 4 \\ -pp 2",
        'pip install vllm\nexport GPUS=8\nM=Qwen/Qwen3-32B; PP=${PP:-2}\nvllm serve "$M" -tp $((GPUS / PP)) -pp ${PP}',
        "python3 -m vllm.entrypoints.openai.api_server --model Qwen/Qwen3-32B -tp 4 -pp 2",
        "docker run --name vllm --gpus all -p 8000:8000 vllm/vllm-openai:latest --model Qwen/Qwen3-32B -tp 4 -pp 2",
        "srun -N 1 -n 1 bash -c 'vllm serve Qwen/Qwen3-32B -tp 4 -pp 2'",
        'ARGS="-tp 4\n -pp 2"\n/opt/bin/vllm serve Qwen/Qwen3-32B $ARGS --hf-overrides \'{"a": [1, 2]}\'',
        "python -m sglang.launch_server --model-path Qwen/Qwen3-32B --tp 4 --pp-size 2",
        'image: x\ncommand: ["vllm", "serve"]\nargs:\n  - Qwen/Qwen3-32B\n  - -tp\n  - "4"\n  - -pp=2\nports: 1',
        '["vllm", "serve", "Qwen/Qwen3-32B",\n "-tp", "4", "-pp", "2"]',
        'CMD="vllm serve Qwen/Qwen3-32B -tp 4"\nCMD="$CMD -pp 2"\necho $CMD\neval $CMD',
        "sglang serve --model Qwen/Qwen3-32B --tensor-parallel-size 4 --pp 2",
    ],
)
def test_spellings_of_one_layout(command):
    request = axiscope.read_launch(command)["request"]
    assert (request["program"], request["parallel"]) == ({"hub": "Qwen/Qwen3-32B"}, {"pp": 2, "tp": 4})


@pytest.mark.parametrize(
    ("command", "parallel", "batch"),
    [
        ("vllm serve a/b -tp 2 -dp 4 -ep --max-num-seqs 16", {"dp": 4, "tp": 2, "ep": 8}, 64),
        ("vllm serve a/b -tp 16 -dcp 2 --no-enable-expert-parallel --max-num-seqs 8", {"cp": 2, "tp": 8}, 8),
        (
            "sglang serve --tp 16 --dp 8 --enable-dp-attention --ep 16 --max-running-requests 64",
            {"dp": 8, "tp": 2, "ep": 16},
            64,
        ),
        ("sglang serve --tp 2 --dp 4 --max-running-requests 16", {"dp": 4, "tp": 2}, 64),
        ("sglang serve --tp 8 --attn-dp-size 8 --moe-a2a-backend deepep", {"dp": 8, "ep": 8}, 256),
        (
            "def llama3_8b(seq_len: int = 4096):\n    parallelism = ParallelismConfig(tensor_parallel_degree=8)\n"
            "    tokens = 3 * model.max_context_length\n"
            "    TrainingConfig(num_tokens_per_microbatch_per_dp_rank=tokens)",
            {"tp": 8, "sequence": True},
            3,
        ),
        (OLD_TOML, {"dp": 2, "fsdp": 4, "tp": 8, "sequence": True}, 16),
        (
            "NGPU=8 ./run_train.sh --parallelism.tensor_parallel_degree 2 --parallelism.no-enable-sequence-parallel "
            "--training.local-batch-size=3",
            {"fsdp": 4, "tp": 2},
            12,
        ),
        (
            "torchrun --nnodes=2 --nproc-per-node=8 train.py --micro-batch-size 2 --use-megatron-fsdp "
            "--num-distributed-optimizer-instances 2",
            {"dp": 2, "fsdp": 8},
            32,
        ),
    ],
)
def test_each_framework_s_way_to_count(command, parallel, batch):
    request = axiscope.read_launch(command)["request"]
    assert (request["parallel"], request["dims"]["batch"]) == (parallel, batch)


def test_a_job_script_gives_the_model_the_devices_and_the_step():
    read = axiscope.read_launch(SLURM_JOB)
    request = read["request"]
    assert request["parallel"] == {
        "pp": 4,
        "dp": 4,
        "tp": 4,
        "sequence": True,
        "zero": 1,
        "schedule": "interleaved",
        "chunks": 4,
    }
    assert (request["dims"], request["workload"]) == (
        {"batch": 256, "seq": 8192},
        {"kind": "train", "microbatches": 32},
    )
    assert read["ignored"] == ["--data-path", "--wandb-project"]
    small = request | {"workload": "forward", "parallel": {}}
    assert axiscope.plan(small).to_json()["model"]["parameters"] == 8_030_261_248  # Llama 3 8B's


def test_a_request_gives_what_the_command_leaves_open():
    given = {"program": {"example": "llama_70b"}, "hardware": "h200"}
    read = axiscope.read_launch("vllm serve a/b -tp 4 --kv-cache-dtype fp8 -q awq --api-key SECRET", given)
    request = read["request"]
    assert (request["program"]["config"]["hidden_size"], request["hardware"]) == (8192, "h200")
    assert (request["dims"], request["quantization"]) == ({"batch": 8, "context": 2048}, "int4")
    assert request["workload"] == {"kind": "decode", "cache_dtype": "float8_e4m3fn"}
    assert not {"mesh", "shard"} & request.keys()
    assert read["ignored"] == ["--api-key"] and "SECRET" not in json.dumps(read)


def test_a_latent_cache_that_all_of_tp_splits_keeps_the_weights_split():
    config = {"model_type": "deepseek_v3", "num_hidden_layers": 4, "num_key_value_heads": 128}

    def planned(flags):
        return axiscope.plan(
            axiscope.read_launch(f"vllm serve x -dp 2 -tp 8 {flags}", {"program": {"config": config}})["request"]
        )

    whole, split = (planned(flags).to_json()["totals"]["memory"] for flags in ("-ep", "-ep -dcp 8"))
    assert (split["weights"], 8 * split["cache"]) == (whole["weights"], whole["cache"])
    assert "--decode-context-parallel-size 8" in planned("-ep -dcp 8").export("vllm")


@pytest.mark.parametrize(
    ("start", "devices"),
    [
        ("#SBATCH -N 4\nN=${SLURM_NNODES:-1}\ntorchrun --nnodes $N --nproc_per_node 8", 32),
        ("#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=8\nsrun python", 16),
        ("#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=1\n#SBATCH --gres=gpu:4\nsrun torchrun --nproc_per_node gpu", 8),
        ("srun --ntasks=24 python", 24),
    ],
)
def test_the_devices_come_from_the_launcher_or_from_slurm(start, devices):
    assert axiscope.read_launch(f"{start} pretrain_gpt.py --bf16")["request"]["parallel"] == {"dp": devices}


def test_a_degree_outside_the_command_is_pointed_out():
    read = axiscope.read_launch("MORE='--pipeline-parallel-size 2'\nvllm serve a/b --config x.yaml")
    assert "`--pipeline-parallel-size` outside" in read["notes"][0] and "file of settings" in read["notes"][1]


def test_a_variable_with_two_values_is_pointed_out_if_it_is_used():
    read = axiscope.read_launch("X=1; X=2\nif true; then TP=2; else TP=4; fi\nvllm serve a/b -tp $TP")
    assert read["request"]["parallel"] == {"tp": 4} and read["notes"][0].startswith("The text sets `TP` more than once")


def test_uncounted_devices_and_unset_flags_are_said():
    command = "torchrun --nnodes $NODES --nproc_per_node 8 pretrain_gpt.py --tensor-model-parallel-size 2 $MORE"
    notes = " ".join(axiscope.read_launch(command)["notes"])
    assert "does not say how many devices" in notes and "does not set `$MORE`" in notes
    assert axiscope.read_launch(command, devices=16)["request"]["parallel"] == {"dp": 8, "tp": 2}


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("vllm serve a/b -tp 2", {"framework": "sglang"}, "command of vLLM, and not of SGLang"),
        ("vllm serve a/b --tp-size 2", {}, "`--tp-size` is a flag of SGLang"),
        ("deepspeed --num_gpus 8 train.py", {}, "command of DeepSpeed"),
        ("trtllm-serve a/b --tp_size 8", {}, "command of TensorRT-LLM"),
        ("", {}, "no launch command"),
        ("vllm serve a/b -tp $TP", {}, "`TP=…` above"),
        ("vllm serve a/b -tp $(nproc)", {}, "which the text does not set"),
        ("vllm serve a/b -tp 0", {}, "whole number above 0"),
        ("vllm serve a/b -tp", {}, "has no value"),
        ("vllm serve a/b -tp 99999", {}, "at most 65,536 devices"),
        ("vllm serve a/b -tp 4", {"devices": 8}, "take 4 devices"),
        ("vllm serve a/b", {"framework": "vlm"}, "Did you mean `vllm`"),
        ("python pretrain_gpt.py --tensor-model-parallel-size 4", {"devices": 6}, "does not divide"),
        ("python pretrain_gpt.py --micro-batch-size 4 --global-batch-size 6", {}, "not a multiple"),
        ("torchrun -m torchtitan.train --module mine --config job", {}, "Paste that too"),
        ("A=xxxxxxxxxx\n" + "A=$A$A$A$A\n" * 40, {}, "expand to more than"),
    ],
)
def test_bad_commands_get_a_clear_error(command, options, words):
    with pytest.raises(axiscope.AxiscopeError) as caught:
        axiscope.read_launch(command, **options)
    assert words in caught.value.message


def test_a_command_is_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TP", "8")
    read = axiscope.read_launch("X=$(touch made); touch made && vllm serve `touch made` -tp ${TP:-2} > made")
    assert read["request"]["parallel"] == {"tp": 2} and not list(tmp_path.iterdir())


@pytest.mark.long
def test_damaged_and_huge_texts_are_read_or_refused_quickly():
    pick = random.Random(0)
    texts = [
        piece * (199_000 // len(piece))
        for piece in ('"', "'a", "$((", "${", "$(", "<<A\n", "\\ ", " ", "\n", "a=", "-a ", "a=1*", "\n[", "--a", "' ")
    ]
    texts = [start + text for text in texts for start in ("args: vllm serve ", "[parallelism]\nx_degree=1\n")]
    for _ in range(3000):
        words = pick.choice([SLURM_JOB, OLD_TOML]).split(" ")
        for _ in range(3):
            words[pick.randrange(len(words))] = pick.choice([*words, *"\"'$(){}\\\0=", "9" * 5000, "1e999", "²", "0"])
        texts.append(" ".join(words))
    outcomes = set()
    for text in texts:
        start = time.process_time()
        try:
            outcomes.add(axiscope.read_launch(text)["framework"])
        except axiscope.AxiscopeError:
            outcomes.add("refused")
        assert time.process_time() - start < 6, text[:40]
    assert outcomes >= {"megatron", "torchtitan", "refused"}


def test_the_command_line_audits_a_job_and_saves_its_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, **options):
        return CliRunner().invoke(commands, arguments, catch_exceptions=False, **options)

    command = "vllm serve /models/x -tp 4 --port 1 --max-model-len 512"
    assert "Give one with --model" in invoke("audit", command).stderr
    shown = invoke("audit", "-", "--model", "gpt2", "-o", "job.json", input=command).stdout
    assert "--parallel tp=4 --workload decode" in shown and "ignored: --port" in shown
    assert "--tp-size 4" in invoke("export", "job.json", "--format", "sglang").stdout
    assert json.loads(invoke("audit", command, "--json").stdout) == axiscope.read_launch(command)

"""Launch scripts, as bash reads them, and the layouts that are refused."""

import json
from itertools import islice

import pytest

import axiscope
from axiscope.export.launch import FRAMEWORKS, check_launch, refusal_of, write_launch
from axiscope.export.launch.torchtitan_models import FLAVORS
from axiscope.frontends.huggingface import read_architecture
from launch.cases import CONFIGS, accepted_jobs, arguments_of, job_with, random_jobs

SMALL = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 128, "dtype": "bfloat16"}
SMALL |= {"num_hidden_layers": 5, "num_attention_heads": 8, "num_key_value_heads": 4}
LLAMA, DEEPSEEK, QWEN = (
    next(each.config() for each in FLAVORS if each.name == name) for name in ("70B", "671B", "30B-A3B")
)


def values(arguments):
    pairs = zip(arguments, [*arguments[1:], "--"], strict=True)
    return {flag[2:]: True if value.startswith("--") else value for flag, value in pairs if flag.startswith("--")}


def planned(workload, parallel, **dims):
    return axiscope.plan({"program": {"config": SMALL}, "workload": workload, "parallel": parallel, "dims": dims})


def test_megatron_gets_the_plan_s_degrees_batch_and_stages(tmp_path):
    parallel = {"pp": 2, "dp": 4, "tp": 2, "sequence": True, "zero": 1}
    plan = planned({"kind": "train", "microbatches": 3, "recompute": "full"}, parallel, batch=24, seq=16)
    first, last = plan.expansion.layers
    assert values(arguments_of(plan.export("megatron"), tmp_path)).items() >= {
        ("nnodes", "2"),
        ("nproc_per_node", "8"),
        ("tensor-model-parallel-size", "2"),
        ("pipeline-model-parallel-layout", f"Et*{first}|t*{last},L"),
        ("sequence-parallel", True),
        ("use-distributed-optimizer", True),
        ("micro-batch-size", "2"),
        ("global-batch-size", "24"),
        ("recompute-granularity", "full"),
        ("num-query-groups", "4"),
    }
    assert "Megatron-LM 0.21.0 on 16 devices" in plan.export("megatron")


def test_torchtitan_gets_a_recipe_that_counts_tokens(tmp_path):
    plan = planned({"kind": "train", "microbatches": 2}, {"dp": 2, "fsdp": 2, "tp": 2}, batch=24, seq=16)
    arguments = arguments_of(plan.export("torchtitan"), tmp_path)
    recipe = (tmp_path / f"{values(arguments)['module']}.py").read_text()
    compile(recipe, "recipe", "exec")
    for setting in ("replicate_degree=2,", "shard_degree=2,", "per_dp_rank=48,", "per_train_step=384,", "remat=None,"):
        assert setting in recipe
    assert any("no flavor of these sizes" in note for note in plan.export_file("torchtitan").notes)


@pytest.mark.parametrize(
    ("framework", "config", "parallel", "expected"),
    [
        ("vllm", DEEPSEEK, {"dp": 8, "tp": 2, "ep": 16}, "tensor-parallel-size=2 data-parallel-size=8 max-num-seqs=8"),
        (
            "sglang",
            DEEPSEEK,
            {"dp": 8, "tp": 2, "ep": 16},
            "tp-size=16 attn-dp-size=8 ep-size=16 max-running-requests=64",
        ),
        ("sglang", QWEN, {"dp": 8, "tp": 4, "ep": 2}, "tp-size=4 dp-size=2 ep-size=2 max-running-requests=8"),
        ("vllm", LLAMA, {"cp": 2, "tp": 8}, "tensor-parallel-size=16 decode-context-parallel-size=2 nnodes=2"),
    ],
)
def test_each_engine_counts_its_degrees_in_its_own_way(framework, config, parallel, expected, tmp_path):
    job = job_with(config, parallel, {"kind": "decode"}, {"batch": 64, "context": 1024})
    found = values(arguments_of(write_launch(framework, job).content, tmp_path))
    assert found.items() >= {tuple(pair.split("=")) for pair in expected.split()}


@pytest.mark.parametrize("framework", ["vllm", "sglang"])
def test_a_folder_s_name_stays_text(framework, tmp_path):
    folder = tmp_path / 'it\'s "$(touch made)" `touch made`;\n touch made # é'
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(SMALL))
    script = axiscope.plan({"program": {"path": str(folder)}, "workload": "decode"}).export(framework)
    assert str(folder) in arguments_of(script, tmp_path)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_preset_stands_for_its_degrees_and_other_rules_are_refused():
    request = {"program": {"config": SMALL}, "workload": "decode", "mesh": {"tp": 4}}
    presets = axiscope.plan(request).to_json()["model"]["presets"]
    rules = next(preset["shard"] for preset in presets if preset["name"] == "tensor")
    assert "--tensor-parallel-size 4" in axiscope.plan(request | {"shard": rules}).export("vllm")
    with pytest.raises(axiscope.AxiscopeError, match="Say the layout with `parallel`"):
        axiscope.plan(request | {"shard": rules[:1]}).export("vllm")
    with pytest.raises(axiscope.AxiscopeError, match="for a language model"):
        axiscope.plan({"program": {"example": "mlp"}}).export("vllm")


@pytest.mark.parametrize(
    ("framework", "config", "parallel", "reason", "nearest"),
    [
        ("torchtitan", LLAMA, {"fsdp": 4, "tp": 16}, "8 KV heads", {"fsdp": 8, "tp": 8}),
        ("torchtitan", QWEN, {"dp": 8, "ep": 8}, "only under ZeRO", {"dp": 8, "ep": 8, "zero": 1}),
        ("torchtitan", LLAMA, {"pp": 4, "dp": 2, "zero": 2}, "whole gradients", {"pp": 4, "dp": 2, "zero": 1}),
        ("megatron", LLAMA, {"pp": 4, "schedule": "zero_bubble"}, "not `zero_bubble`", {"pp": 4}),
        ("megatron", QWEN, {"tp": 2, "ep": 2}, "needs `sequence`", {"tp": 2, "ep": 2, "sequence": True}),
        ("vllm", LLAMA, {"fsdp": 2, "tp": 4}, "no `fsdp`", {"dp": 2, "tp": 4}),
        ("vllm", LLAMA, {"tp": 6}, "64 heads", {"pp": 3, "tp": 2}),
        ("vllm", QWEN, {"dp": 4, "tp": 2, "ep": 4}, "`ep` is 1 or 8", {"dp": 4, "tp": 2, "ep": 8}),
        ("sglang", QWEN, {"dp": 4, "tp": 2, "ep": 4}, "would be 8", {"dp": 4, "tp": 2, "ep": 8}),
    ],
)
def test_a_refusal_gives_the_reason_and_the_nearest_layout(framework, config, parallel, reason, nearest):
    trains = framework in ("torchtitan", "megatron")
    workload = {"kind": "train", "microbatches": 4} if trains else {"kind": "prefill"}
    job = job_with(config, parallel, workload, {"batch": 64, "seq": 1024})
    assert check_launch(framework, job)["nearest"]["parallel"] == nearest
    with pytest.raises(axiscope.AxiscopeError, match=f"{reason}.*The nearest that it runs is"):
        write_launch(framework, job)


@pytest.mark.parametrize(
    ("framework", "family", "workload", "words"),
    [
        ("vllm", "llama", {"kind": "train"}, "torchtitan and Megatron-LM can run this plan"),
        ("megatron", "llama", {"kind": "forward"}, "runs the workload `train`"),
        ("torchtitan", "mixtral", {"kind": "train"}, "not the family mixtral. Megatron-LM can"),
        ("megatron", "llama", {"kind": "train", "trainable": ["q_proj"]}, "not for `trainable`"),
    ],
)
def test_what_no_layout_mends_is_refused_by_name(framework, family, workload, words):
    assert words in refusal_of(framework, read_architecture({"model_type": family}), workload["kind"], {}, workload, {})


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_nearest_layout_is_one_that_the_framework_runs(framework):
    for job in islice((job for job, _ in random_jobs(framework, 1) if check_launch(framework, job)["refusal"]), 8):
        nearest = check_launch(framework, job)["nearest"]
        workload = {"kind": job.layout.kind} | (
            {"microbatches": nearest["microbatches"]} if job.layout.kind == "train" else {}
        )
        other = job_with(job.config, nearest["parallel"], workload, {"batch": nearest["batch"], "seq": 1024})
        assert check_launch(framework, other)["refusal"] is None
        assert (other.layout.devices // other.layout.pp) % other.layout.ep == 0


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_script_reads_back_as_its_layout(framework):
    for job in accepted_jobs(framework, 40):
        layout, export = job.layout, write_launch(framework, job)
        if any("behind a router" in note for note in export.notes):
            continue
        if framework == "torchtitan" and layout.dp == 1:  # it shards over `cp` in any case
            layout = layout._replace(zero=0)
        read = axiscope.read_launch(export.content, framework=framework)["request"]
        if "shard" in read:  # the whole of the engine's `tp` splits the slots
            layout = layout._replace(cp=1, tp=layout.cp * layout.tp)
        assert read["parallel"] == layout.parallel(), export.content
        assert list(read["dims"].values()) == [layout.batch, layout.length]
        if layout.kind == "train":
            assert read["workload"] == {"kind": "train"} | job.workload.model_dump(exclude_defaults=True)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config["model_type"])
def test_megatron_s_flags_read_back_as_the_model(config):
    def sizes(model):
        experts = model.experts and (
            model.experts.count,
            model.experts.chosen,
            model.experts.width,
            model.experts.shared_width,
        )
        layers = [
            (layer.kv_heads, layer.head_size, layer.ffn, layer.window, layer.has_experts) for layer in model.stack
        ]
        return model.vocabulary, model.hidden, model.heads, model.is_tied, model.biased, model.latent, experts, layers

    job = job_with(config, {}, {"kind": "train"}, {"batch": 1, "seq": 128})
    read = axiscope.read_launch(write_launch("megatron", job).content)["request"]["program"]["config"]
    assert sizes(read_architecture(read)) == sizes(job.model)

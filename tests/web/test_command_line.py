"""The command line, but for `tune`, `draw` and `serve`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

import axiscope
from axiscope.api import searching
from axiscope.examples import list_examples
from axiscope_cli.arguments import build_request, parse_bytes
from axiscope_cli.commands import commands
from axiscope_cli.options import RequestOptions
from runtime.checkpoints import write_gpt2
from web.cases import BERT, BERT_RULES, BROKEN, MLP, MLP_REQUEST, mlp_inputs, mlp_output

SPLIT = ("mlp.py", "--mesh", "tp=2", "--shard", "up=S[1]")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("mlp.py").write_text(MLP)


def invoke(*arguments, exit_code=0):
    result = CliRunner().invoke(commands, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def refusal(*arguments):
    result = invoke(*arguments, exit_code=1)
    assert result.stdout == ""
    return result.stderr


def rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_plan_as_json_is_the_python_api_s():
    expected = axiscope.plan(MLP_REQUEST | {"hardware": "a100"}).to_json()
    assert json.loads(invoke("plan", *SPLIT, "--hardware", "a100", "--json").stdout) == json.loads(json.dumps(expected))


def test_plan_as_tables():
    lines = rows(invoke("plan", *SPLIT))
    assert "down weight float32[24, 16] S[0] [12, 16]" in lines
    assert any(line.startswith("all_reduce y tp 512 B ") for line in lines)


def test_a_model_is_summarised():
    rules = [f"--shard={glob}={placement}" for glob, placement in BERT_RULES.items()]
    lines = rows(invoke("plan", BERT, "--mesh", "tp=2", "--dim", "batch=2,seq=5", *rules))
    assert "4 all_reduce" in lines
    assert "input_ids input int64[2, 5] R [2, 5]" in lines
    assert len(lines) < 60


def test_entry_picks_a_function_of_a_script():
    functions = (f'@R.function\ndef {name}({name}_x: R.Tensor((2,), "int8")):\n    return -{name}_x\n' for name in "fg")
    Path("two.py").write_text("".join(functions))
    assert "g_x" in invoke("plan", "two.py", "--entry", "g").stdout
    assert "no function `h`" in refusal("plan", "two.py", "--entry", "h")


def rules_of(*arguments):
    shown = json.loads(invoke("plan", *arguments, "--json").stdout)
    mesh = {axis["name"]: axis["size"] for axis in shown["meshes"][0]["axes"]}
    return mesh, {rule["pattern"]: rule["placement"] for rule in shown["rules"]}


def test_an_examples_rules_are_shown_and_hold_only_on_its_own_mesh_axes():
    assert {"w_up S[1] 1", "x S[0] 1"} <= set(rows(invoke("plan", "mlp", "--mesh", "tp=2", "--shard", "x=S[0]")))
    assert rules_of("mlp", "--mesh", "dp=2,tp=2", "--shard", "x=S[0],R")[1] == {"x": "S[0], R"}
    assert "No rules are in force. Add some with --shard." in rows(invoke("plan", "mlp", "--mesh", "dp=4"))
    Path("own.json").write_text(json.dumps({"program": {"example": "mlp"}, "shard": {"x": "S[0]"}}))
    assert rules_of("own.json", "--mesh", "dp=4")[1] == {"x": "S[0]"}


def test_a_preset_replaces_the_mesh_and_the_rules():
    Path("config.json").write_text('{"model_type": "gpt2", "n_layer": 1}')
    assert rules_of("gpt2", "--preset", "data") == ({"dp": 4}, {"input_ids": "S[0]"})
    assert rules_of("config.json", "--preset", "data", "--shard", "logits=R")[1] == {"input_ids": "S[0]", "logits": "R"}
    assert rules_of("config.json", "--preset", "data_tensor", "--mesh", "all=256")[0] == {"dp": 32, "tp": 8}
    mesh, rules = rules_of("config.json", "--preset", "data_tensor", "--mesh", "tp=2,dp=3")
    assert (list(mesh.items()), rules["input_ids"]) == ([("tp", 2), ("dp", 3)], "?, S[0]")
    assert "as in dp=2,tp=2" in refusal("plan", "config.json", "--preset", "data_tensor", "--mesh", "a=2,b=2")
    assert "There are data, tensor" in refusal("plan", "config.json", "--preset", "megatron")
    assert "goes with a Hugging Face" in refusal("plan", "mlp", "--preset", "data")


def test_degrees_replace_a_mesh_and_a_mesh_replaces_degrees():
    program = {"config": {"model_type": "gpt2", "n_layer": 2}}
    Path("mesh.json").write_text(json.dumps({"program": program, "mesh": {"all": 4}}))
    Path("degrees.json").write_text(json.dumps({"program": program, "parallel": {"dp": 4}}))
    request = build_request(RequestOptions("gpt2", parallel="tp=2, CP=2,sequence,context=all-to-all"))
    assert request["parallel"] == {"tp": 2, "cp": 2, "sequence": True, "context": "all_to_all"}
    assert not {"mesh", "shard"} & request.keys()
    mesh, rules = rules_of("mesh.json", "--parallel", "tp=2,dp=2,sequence=false", "--shard", "logits=S[0],R")
    assert (mesh, list(rules)[-1], "*.residual" in rules) == ({"dp": 2, "tp": 2}, "logits", False)
    assert rules_of("degrees.json", "--mesh", "tp=2") == ({"tp": 2}, {})
    assert rules_of("degrees.json", "--preset", "tensor")[0] == {"tp": 4}


def test_a_large_layout_is_short_and_has_its_bars_sources_and_trust():
    Path("config.json").write_text('{"model_type": "llama", "num_hidden_layers": 4}')
    lines = rows(invoke("plan", "config.json", "--parallel", "pp=2,dp=64,fsdp=8,tp=8", "--hardware", "tpu-v5e"))
    assert lines[0] == "pp=2, dp=64, fsdp=8, tp=8 (8,192 devices on 32 nodes)"
    assert len(lines) < 100
    assert any(line.startswith("█ weights") for line in lines)
    assert "!" in next(line for line in lines if line.startswith("stage 1 links"))
    assert any(line.startswith("Bubble 50% One batch passes through 2 stages") for line in lines)
    assert any(line.startswith("unchecked: ") for line in lines)


def test_passes_are_printed_whole():
    printed = invoke("plan", *SPLIT, "--passes").stdout
    passes = axiscope.plan(MLP_REQUEST).passes()
    assert len(passes) > 1
    assert printed == "".join(f"# {each['name']}\n{each['script']}\n" for each in passes)


def test_an_example_by_name():
    example = list_examples()[0]
    plan = json.loads(invoke("plan", example["name"], "--json").stdout)
    assert plan == json.loads(json.dumps(axiscope.plan(example["request"]).to_json()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_request_file_s_path_is_relative_to_it_and_options_come_last(encoding):
    Path("work").mkdir()
    Path("mlp.py").rename("work/mlp.py")
    request = {"program": {"path": "mlp.py"}, "mesh": {"tp": 2}, "shard": {"up": "S[0]", "u*": "R", "x": "S[0]"}}
    Path("work/request.json").write_text(json.dumps(request), encoding=encoding)
    plan = json.loads(invoke("plan", "work/request.json", "--shard", "up=S[1]", "--json").stdout)
    assert [plan["tensors"][name]["placement"] for name in ("x", "up")] == ["S[0]", "S[1]"]


def test_a_request_saved_by_notepad_plans_as_a_clean_one():
    Path("request.json.txt").write_text(json.dumps(MLP_REQUEST, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert invoke("plan", "request.json.txt").stdout == invoke("plan", *SPLIT).stdout


def test_the_mesh_keeps_its_order():
    plan = json.loads(invoke("plan", "mlp.py", "--mesh", "tp=4, dp=2", "--shard", "up = S[1], R", "--json").stdout)
    assert plan["tensors"]["up"]["local_shape"] == [16, 6]


def test_a_hub_id_is_told_from_a_missing_file():
    def program(argument):
        return build_request(RequestOptions(argument))["program"]

    assert program("Xenova/all-MiniLM-L6-v2") == {"hub": "Xenova/all-MiniLM-L6-v2"}
    assert program("Qwen/Qwen2.5-0.5B") == {"hub": "Qwen/Qwen2.5-0.5B"}
    Path("models").mkdir()
    for missing in ("mpl.py", "model/bert.onnx", "models/bert", "./bert"):
        with pytest.raises(axiscope.AxiscopeError, match="There is no file"):
            program(missing)


@pytest.mark.parametrize(
    ("script", "encoding"),
    [(BROKEN, "utf-8"), (BROKEN.replace("\n", "\r\n"), "utf-8-sig"), (BROKEN.replace("    ", "\t"), "utf-8")],
    ids=["clean", "notepad", "tabs"],
)
def test_an_error_shows_its_line(script, encoding):
    Path("broken.py").write_bytes(script.encode(encoding))
    assert refusal("plan", "broken.py").splitlines()[1:] == [
        " 3 |     wide = R.matmul(x, missing)",
        "   |                        ^",
    ]


def test_the_marker_allows_for_wide_characters():
    Path("broken.py").write_text(BROKEN.replace("wide", "宽宽"), encoding="utf-8")
    assert refusal("plan", "broken.py").splitlines()[2] == "   |                        ^"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mesh", "tp"], "--mesh takes NAME=N, not 'tp'"),
        (["--mesh", "tp=two"], "whole number"),
        (["--mesh", "tp=2,tp=2"], "a name of its own"),
        (["--parallel", "tp"], "--parallel takes NAME=N"),
        (["--parallel", "fdsp=2"], "Did you mean `fsdp`"),
        (["--parallel", "tp=2,tp=4"], "`tp` twice"),
        (["--parallel", "tp=0"], "`parallel.tp`"),
        (["--parallel", "sequence=2"], "sequence=true or sequence=false"),
        (["--parallel", "context"], "context=gather or context=all_to_all"),
        (["--parallel", "tp=2", "--mesh", "tp=2"], "without --mesh and --preset"),
        (["--parallel", "tp=2", "--preset", "tensor"], "without --mesh and --preset"),
        (["--parallel", "tp=2"], "is for a language model"),
        (["--shard", "up"], "--shard takes GLOB=PLACEMENT"),
        (["--dim", "=3"], "--dim takes NAME=N"),
        (["--hardware", "h10"], "h100"),
    ],
    ids=str,
)
def test_bad_options_are_named(arguments, message):
    assert message in refusal("plan", "mlp.py", *arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"program": ', "not valid JSON"),
        ("[]", "JSON object"),
        ('{"hidden_size": 8}', "neither a request's `program` nor a model config's `model_type`"),
        ("", "empty"),
        ("<!DOCTYPE html>", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_a_bad_request_file_is_named(text, message):
    Path("request.json").write_text(text)
    assert message in refusal("plan", "request.json")


def test_users_text_is_not_markup_or_control_codes():
    assert "[/bold]:smile:\\x1b[2J" in refusal("plan", "mlp.py", "--shard", "[/bold]:smile:\x1b[2J=R")
    assert "[red]=2" in invoke("plan", "mlp.py", "--mesh", "[red]=2").stdout


def test_run_reads_inputs_and_saves_outputs():
    inputs = mlp_inputs()
    np.savez("in.npz", **inputs)
    result = invoke("run", *SPLIT, "--inputs", "in.npz", "--outputs", "out.npz")
    assert "The sharded program matches the unsharded reference." in rows(result)
    assert "Kernel of Work Predicted Measured Ratio" in rows(result)
    with np.load("out.npz") as saved:
        np.testing.assert_allclose(saved["y"], mlp_output(**inputs), rtol=1e-4, atol=1e-4)


def test_run_warns_of_outputs_that_are_not_finite():
    np.savez("in.npz", down=np.full((24, 16), np.nan, np.float32))
    assert "warning: `y` holds NaN or infinity." in rows(invoke("run", *SPLIT, "--inputs", "in.npz"))


def test_run_takes_and_gives_bfloat16():
    Path("mlp.py").write_text(MLP.replace("float32", "bfloat16"))
    inputs = {name: np.sign(array) for name, array in mlp_inputs().items()}  # small whole numbers are exact
    np.savez("in.npz", **inputs | {"x": inputs["x"].astype(ml_dtypes.bfloat16)})
    invoke("run", *SPLIT, "--inputs", "in.npz", "--outputs", "out.npz")
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], mlp_output(**inputs).astype(np.float32), strict=True)


def test_run_as_json():
    report = json.loads(invoke("run", *SPLIT, "--json").stdout)
    assert (report["matches"], report["devices"]) == (True, 2)


def test_a_mismatch_has_its_own_exit_code(monkeypatch):
    report_type = type(axiscope.plan(MLP_REQUEST).check())
    to_json = report_type.to_json
    monkeypatch.setattr(report_type, "to_json", lambda report: to_json(report) | {"matches": False})
    assert "does NOT match" in invoke("run", *SPLIT, exit_code=3).stdout
    assert json.loads(invoke("run", *SPLIT, "--json", exit_code=3).stdout)["matches"] is False


def test_missing_inputs_and_folders_are_named():
    assert "nothing.npz: No such file" in refusal("run", *SPLIT, "--inputs", "nothing.npz")
    assert "no folder nowhere" in refusal("run", *SPLIT, "--outputs", "nowhere/out.npz")


def test_targets_and_a_trace():
    options = (*SPLIT, "--device", "op:matmul=blas")
    assert "down weight float32[24, 16] S[0] [12, 16] blas" in rows(invoke("plan", *options))
    assert "blas and llvm" in invoke("run", *options, "--trace", "trace.json").stdout
    assert {"kernel", "collective"} <= {
        event.get("cat") for event in json.loads(Path("trace.json").read_text())["traceEvents"]
    }


def test_shard_writes_a_request_that_runs_from_anywhere(monkeypatch):
    write_gpt2(Path("model"))
    invoke("shard", "model", "--mesh", "tp=2", "--shard", "*.c_attn.weight=S[1]", "--dim", "seq=5", "-o", "out/shards")
    assert "no weights of its own" in refusal("shard", "mlp.py", "-o", "nothing")
    Path("request.json").write_text('{"program": {"path": "model"}}')
    assert "would be overwritten" in refusal("shard", "request.json", "-o", ".")
    monkeypatch.setenv("PMIX_RANK", "0")  # inherited from a job of one task
    monkeypatch.chdir("out")
    assert json.loads(invoke("run", "shards/request.json", "--json").stdout)["matches"]
    Path("shards/worker-00001-of-00002.safetensors").unlink()
    assert "worker-00001-of-00002" in refusal("run", "shards/request.json")


@pytest.mark.long
def test_a_model_too_large_runs_shrunken():
    assert "shrunken" in refusal("run", "llama_70b")
    assert "seeded random" in invoke("run", "llama_70b", "--shrunken").stdout


@pytest.mark.long
def test_a_shrunken_model_of_thousands_of_devices_runs_on_few():
    Path("config.json").write_text('{"model_type": "llama", "num_hidden_layers": 2}')
    result = invoke("run", "config.json", "--parallel", "pp=2,dp=512,tp=8", "--shard", "logits=S[0],R", "--shrunken")
    assert "Ran 8 mesh devices" in result.stdout


def test_devices():
    device = json.loads(invoke("devices", "--json").stdout)["devices"][0]
    assert any(line.startswith("llvm") and device["architecture"] in line for line in rows(invoke("devices")))


def test_search_keeps_my_rules_and_saves_a_request_that_plans_from_elsewhere(monkeypatch):
    Path("out").mkdir()
    lines = rows(invoke("search", *SPLIT, "--memory-limit", "1 MiB", "-o", "out/found.json"))
    assert "up S[1]" in lines
    assert any(line.startswith("The fastest plan found within 1 MiB (1.05 MB) is on tp=2") for line in lines)
    report = json.loads(invoke("search", *SPLIT, "--memory-limit", "1 MiB", "--json").stdout)
    monkeypatch.chdir("out")
    totals = json.loads(invoke("plan", "found.json", "--json").stdout)["totals"]
    assert totals["seconds"] == pytest.approx(report["points"][report["best"]]["seconds"])


def test_search_sets_an_example_s_rules_aside():
    found = json.loads(invoke("search", "conflict", "--json").stdout)["request"]
    assert dict(found["shard"]) == axiscope.search({"program": {"example": "conflict"}})["shard"]


def test_when_nothing_fits_search_says_what_would_and_saves_nothing():
    result = invoke("search", "mlp.py", "--devices", "2", "--memory-limit", "100", "-o", "found.json", exit_code=1)
    assert "least memory" in result.stderr
    assert rows(result)[1].endswith(" no")
    assert not Path("found.json").exists()


def test_an_interrupted_search_saves_its_best_so_far(monkeypatch):
    report = searching.find_plans(MLP_REQUEST) | {"finished": False}

    def interrupted(request, memory_limit, devices, time_limit, progress):
        progress(report)
        raise KeyboardInterrupt

    monkeypatch.setattr(searching, "find_plans", interrupted)
    invoke("search", *SPLIT, "-o", "found.json", exit_code=130)
    assert json.loads(Path("found.json").read_text()) == report["request"]


@pytest.mark.parametrize(
    ("text", "size"),
    [("80GB", 80e9), ("80g", 80e9), (" 1.5 GiB", 3 << 29), ("80e9", 80e9), ("4.35kb", 4350), ("9B", 9)],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_bytes("--memory-limit", text) == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "--memory-limit", "1,5GB"], "such as 80GB"),
        (["search", "--memory-limit", "0"], "positive"),
        (["search", "--devices", "4", "--mesh", "tp=2"], "goes without --mesh"),
        (["search", "-o", "found.txt"], "ends in .json"),
        (["export", "--format", "jaxx"], "`jax`"),
        (["export", "--format", "jax", "-o", "nowhere/plan.py"], "no folder nowhere"),
        (["export", "--format", "tvmscript", "-o", "./mlp.py"], "would be overwritten"),
    ],
    ids=str,
)
def test_search_and_export_name_what_they_refuse(arguments, message):
    assert message in refusal(*arguments, "mlp.py")
    assert Path("mlp.py").read_text() == MLP


def test_export_prints_only_the_file_and_puts_its_notes_on_standard_error():
    expected = axiscope.plan(MLP_REQUEST).export_file("jax")
    result = invoke("export", *SPLIT, "--format", "JAX")
    assert result.stdout == expected.content
    assert expected.notes
    assert result.stderr.splitlines() == [f"note: {note}" for note in expected.notes]


def test_an_exported_model_is_the_same_piped_or_saved_and_keeps_its_plan():
    rules = [f"--shard={glob}={placement}" for glob, placement in BERT_RULES.items()]
    command = ("export", BERT, "--mesh", "tp=2", "--dim", "batch=2,seq=5", *rules, "--format", "onnx")
    assert invoke(*command, "-o", "split.onnx").stdout == ""
    assert invoke(*command).stdout_bytes == Path("split.onnx").read_bytes()
    assert "4 all_reduce" in rows(invoke("plan", "split.onnx", "--dim", "batch=2,seq=5"))


def test_equal_layers_share_a_row():
    shown = rows(invoke("plan", "gpt2", "--dim", "seq=500"))
    assert any(row.startswith("transformer.h.*.mlp.c_fc.weight ×12 weight") for row in shown)
    assert any(row.startswith("all_reduce transformer.h.*.mlp.c_proj.product ×12 tp 2.197 MiB") for row in shown)


def test_a_plan_says_whether_it_fits():
    Path("config.json").write_text('{"model_type": "gpt2", "n_layer": 1}')
    options = ("plan", "config.json", "--preset", "data", "--mesh", "16", "--dim", "seq=1024", "--dim")
    assert "It fits in a device's 79.6 GiB (85.5 GB)." in invoke(*options, "batch=16").stdout
    assert "does NOT fit" in invoke(*options, "batch=16000").stdout  # the logits alone take 206 GB on each


def test_a_tensor_that_is_called_by_its_last_parts_is_offered_in_full():
    assert "`transformer.h.0.attn.c_proj.weight`?" in refusal("draw", "gpt2", "--tensor", "attn.c_proj.weight")

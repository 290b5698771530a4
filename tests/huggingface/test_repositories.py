"""Checkpoints from the hub: what is fetched and when, and which repositories open as ONNX."""

import json

import huggingface_hub
import numpy as np
import onnx
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.api.loading import needs_download
from axiscope.api.request import ProgramSource
from axiscope.frontends import hub as hub_module
from axiscope.frontends.hub import FetchError, resolve_commit
from huggingface.cases import CHECKPOINTS, DIMS, assert_logits, config_of, program_of
from huggingface.hubs import TOKEN, running_hub

ONNX_TEXT = '<ir_version: 8, opset_import: ["" : 17]> shift (float[2] x) => (float[2] y) { y = Add(x, w) }'


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "cache") as hub:
        yield hub


def files_of(family):
    return {path.name: path.read_bytes() for path in (CHECKPOINTS / family).iterdir()}


def onnx_files(shift=1):
    model, weight = onnx.parser.parse_model(ONNX_TEXT), np.full(2, shift, np.float32)
    tensor = model.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="model.onnx_data")
    return {"onnx/model.onnx": model.SerializeToString(), "onnx/model.onnx_data": weight.tobytes()}


def plan(repo, **program):
    return axiscope.plan({"program": {"hub": repo, **program}, "dims": DIMS, "dtype": "float32"})


def test_planning_fetches_only_the_config_and_weights_come_from_its_commit(hub):
    hub.push("org/model", files_of("llama") | {"tokenizer.json": b"{}"})
    planned = plan("org/model")
    model = planned.to_json()["model"]
    assert (model["has_weights"], model["takes_prompt"], hub.downloads) == (True, True, ["config.json"])
    hub.push("org/model", files_of("phi3"))
    assert_logits(planned, "llama-plain")
    assert plan("org/model").to_json()["model"]["type"] == "phi3"


def test_a_revision_is_followed(hub):
    hub.push("org/model", files_of("llama"))
    hub.push("org/model", files_of("gpt2"), "v2")
    assert plan("org/model", revision="v2").to_json()["model"]["type"] == "gpt2"


@pytest.mark.parametrize(
    ("files", "program"),
    [
        (files_of("gpt2"), {}),
        (onnx_files(), {}),
        (onnx_files(), {"file": "onnx/model.onnx"}),
        (onnx_files() | {"config.json": b'{"model_type": "bert"}'}, {}),
        (onnx_files() | {"config.json": files_of("gpt2")["config.json"]}, {}),
    ],
    ids=["checkpoint", "onnx", "file", "bert", "no safetensors"],
)
def test_a_planned_commit_is_known_offline_and_needs_no_download(files, program, hub, monkeypatch):
    hub.push("org/model", files)
    commit = hub.revisions["org/model", "main"][0]
    branch = {"hub": "org/model", **program}
    pinned = branch | {"revision": commit}
    assert resolve_commit("org/model", None, program.get("file")) == commit
    assert needs_download(ProgramSource(**pinned))
    assert hub.downloads == []

    program_of({}, **branch)
    hub.push("org/model", files_of("phi3"))
    hub.downloads.clear()
    assert needs_download(ProgramSource(**branch))
    assert not needs_download(ProgramSource(**pinned))
    program_of({}, **pinned)
    assert hub.downloads == []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert resolve_commit("org/model", None, program.get("file")) == commit


def test_only_the_hub_needs_a_download():
    assert not needs_download(ProgramSource(source=""))
    assert not needs_download(ProgramSource(hub="../x"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("org/unknown",), "no such repository"),
        (("org/gated",), "it is gated"),
        (("org/model", "v9"), "no revision `v9`"),
        (("org/model.git",), "not a valid hub id"),
        (("../model",), "not a hub id"),
        (("org/model", "../../token"), "not a revision"),
        (("org/model", None, "../m.onnx"), "not the path of an ONNX file"),
    ],
)
def test_a_commit_that_cannot_be_resolved(arguments, message, hub):
    hub.push("org/model", {})
    with pytest.raises(AxiscopeError, match=message):
        resolve_commit(*arguments)


def test_downloads_report_progress(hub, monkeypatch, capfd):
    monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 2000)
    hub.push("org/model", files_of("llama"))
    model, reports = program_of(hub="org/model").model, []
    capfd.readouterr()
    model.fetch(lambda share, stage: reports.append((share, stage)))
    shares = [share for share, _ in reports]
    assert shares == sorted(shares)
    assert 0 < shares[0] < 0.2
    assert reports[-1] == (1, "Downloading model-00002-of-00002.safetensors")
    assert "safetensors:" not in capfd.readouterr().err


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_offline_the_cache_serves(family, hub, monkeypatch):
    hub.push("org/model", files_of(family))
    hub.push("org/planned", files_of(family))
    program_of(hub="org/model").model.fetch(lambda share, stage: None)
    plan("org/planned")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_logits(plan("org/model"), f"{family}-plain")
    with pytest.raises(AxiscopeError, match=r"cannot be reached, and `model.safetensors` is not in the local cache"):
        plan("org/planned").build()
    with pytest.raises(AxiscopeError, match=r"cannot be reached, and `config.json` is not in the local cache"):
        plan("org/other")


def test_a_gated_model_needs_the_users_token(hub, monkeypatch):
    hub.push("org/gated", files_of("gpt2"))
    with pytest.raises(AxiscopeError, match=r"gated.*HF_TOKEN.*paste its config.json"):
        plan("org/gated")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert_logits(plan("org/gated"), "gpt2-plain")


def test_pickled_weights_are_never_downloaded(hub):
    hub.push("org/model", {"config.json": files_of("gpt2")["config.json"], "pytorch_model.bin": b"\x80\x02"})
    with pytest.raises(AxiscopeError, match="never reads a pickle"):
        plan("org/model").build()
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("files", "program", "is_checkpoint"),
    [
        (files_of("gpt2"), {}, True),
        (files_of("llama"), {}, True),
        (files_of("gpt2"), {"file": "onnx/model.onnx"}, False),
        ({"config.json": files_of("gpt2")["config.json"]}, {}, False),
        (files_of("gpt2") | {"config.json": b'{"model_type": "bert"}'}, {}, False),
        (files_of("qwen3") | {"config.json": b'{"model_type": "qwen3", "architectures": ["Qwen3Model"]}'}, {}, False),
        ({"config.json": b"not JSON"}, {}, False),
        ({}, {}, False),
    ],
    ids=["single", "indexed", "file", "only onnx", "bert", "embedder", "bad config", "no config"],
)
def test_an_onnx_file_gives_way_only_to_a_checkpoint_that_can_run(files, program, is_checkpoint, hub):
    hub.push("org/model", files | onnx_files())
    assert (program_of({}, hub="org/model", **program).model is not None) == is_checkpoint


def test_a_config_that_gave_way_to_an_onnx_file_says_why(hub):
    hub.push("org/model", files_of("gpt2") | {"config.json": b'{"model_type": "gpt2", "n_embd": -1}'} | onnx_files())
    (note,) = program_of({}, hub="org/model").diagnostics
    assert "This is the ONNX file" in note.message and "`n_embd` is -1" in note.message


def test_external_data_is_fetched_late_and_from_the_models_commit(hub, monkeypatch):
    hub.push("org/model", onnx_files(3))
    (read,) = program_of({}, hub="org/model").stored.values()
    assert hub.downloads == ["onnx/model.onnx"]
    hub.push("org/model", onnx_files(4))
    assert read().tolist() == [3, 3]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert program_of({}, hub="org/model").model is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "no such repository"),
        ({}, "has no `config.json`.*no `model.onnx`"),
        ({"config.json": b"[]"}, "must hold a JSON object"),
        ({"config.json": json.dumps(config_of("llama", quantization_config={"bits": 4})).encode()}, "quantization"),
    ],
)
def test_refusals(files, message, hub):
    if files is not None:
        hub.push("org/model", files)
    with pytest.raises(AxiscopeError, match=message):
        plan("org/model")


@pytest.mark.parametrize("status", [401, 403, 429, 500])
@pytest.mark.parametrize("file", ["config.json", "hf_quant_config.json", "onnx/model.onnx", "model.safetensors"])
def test_a_failure_is_never_a_missing_file(file, status, hub):
    hub.push("org/model", files_of("gpt2") | onnx_files() | {"model.onnx": b"another"})
    hub.failures[file] = status
    with pytest.raises(
        FetchError, match=r'The hub says: "Ask your administrator, at https://hub.example/help"'
    ) as caught:
        program_of({}, hub="org/model")
    assert ("HF_TOKEN" in caught.value.message) == (status != 500)
    assert status == 401 or f"status {status} for `{file}`" in caught.value.message
    hub.failures.clear()
    assert program_of({}, hub="org/model").model is not None


def test_a_lost_connection_is_never_a_missing_file(hub):
    hub.push("org/model", files_of("gpt2") | onnx_files())
    hub.failures["model.safetensors"] = 0
    program = program_of(hub="org/model")
    assert program.model is not None
    assert "does not say whether `org/model` has `model.safetensors`" in program.diagnostics[-1].message


@pytest.mark.parametrize(
    ("files", "failing", "act"),
    [
        (onnx_files() | {"model.onnx": b"another"}, "onnx/model.onnx", lambda program: None),
        (onnx_files(), "onnx/model.onnx_data", lambda program: [read() for read in program.stored.values()]),
        (files_of("llama"), "model.safetensors", lambda program: program.model.fetch(print)),
        (files_of("llama"), "model.safetensors.index.json", lambda program: program.model.fetch(print)),
        (files_of("llama"), "model-00002-of-00002.safetensors", lambda program: program.model.fetch(print)),
        (files_of("llama"), "tokenizer.json", lambda program: program.model.encode("a")),
    ],
)
def test_a_later_file_that_fails_is_named(files, failing, act, hub):
    hub.push("org/model", files)
    hub.failures[failing] = 429
    with pytest.raises(AxiscopeError, match=f"status 429 for `{failing}`"):
        act(program_of({}, hub="org/model"))


def test_a_prompt_is_offered_unless_the_tokenizer_is_known_to_be_missing(hub):
    hub.push("org/model", files_of("gpt2"))
    hub.failures["tokenizer.json"] = 429
    assert plan("org/model").to_json()["model"]["takes_prompt"]
    hub.failures.clear()
    assert not plan("org/model").to_json()["model"]["takes_prompt"]


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_type_that_is_not_implemented_is_not_a_failure_to_fetch(is_mirror, hub):
    hub.is_mirror = is_mirror
    hub.push("org/model", {"config.json": b'{"model_type": "bert"}'})
    with pytest.raises(AxiscopeError, match=r'does not open as a language model.*is "bert".*has no `onnx/') as caught:
        plan("org/model")
    assert not isinstance(caught.value, FetchError)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_offline_a_plan_says_what_the_cache_cannot_know(is_mirror, hub, monkeypatch):
    """A mirror's 404 is not kept, since it may lack a file that the hub has."""
    hub.is_mirror = is_mirror
    hub.push("org/model", files_of("gpt2"))
    assert plan("org/model").to_json()["diagnostics"] == []
    hub_module._exists.cache_clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    messages = [each["message"] for each in plan("org/model").to_json()["diagnostics"]]
    assert ["`hf_quant_config.json`" in message for message in messages] == [True] * is_mirror


def test_a_quantised_repository_opens_and_its_file_counts_as_a_download(hub):
    hub.push("org/model", files_of("llama") | {"hf_quant_config.json": b'{"quantization": {"quant_algo": "FP8"}}'})
    commit = hub.revisions["org/model", "main"][0]
    huggingface_hub.hf_hub_download("org/model", "config.json")
    assert needs_download(ProgramSource(hub="org/model", revision=commit))
    assert hub.downloads == ["config.json"]
    assert plan("org/model").to_json()["model"]["quantization"][0]["format"] == "FP8 by tensor"

"""Safetensors as the safetensors library writes them, damaged ones, and random weights."""

import json
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from axiscope import AxiscopeError
from huggingface.cases import CHECKPOINTS, assert_logits, config_of, copy_of, plan_of, program_of

EMBEDDING, NORM = "model.embed_tokens.weight", "model.norm.weight"


def rewritten(family, parent, change, **config):
    folder = copy_of(family, parent, **config)
    save_file(change(load_file(CHECKPOINTS / family / "model.safetensors")), folder / "model.safetensors")
    return folder


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


def weights(folder):
    return {node.name: read() for node, read in program_of(path=str(folder)).stored.items()}


def test_a_reader_maps_the_file_anew_in_its_own_type_and_keeps_nothing():
    program = program_of(path=str(CHECKPOINTS / "mistral"), dtype="bfloat16")
    read = program.stored[program.graph.by_name[NORM]]
    array = read()
    assert isinstance(array, np.memmap)
    assert (array.dtype, array.flags.writeable) == (np.float16, False)
    np.testing.assert_array_equal(array, load_file(CHECKPOINTS / "mistral/model.safetensors")[NORM])
    mapping = weakref.ref(array._mmap)
    del array
    assert mapping() is None


def test_an_old_checkpoint_has_no_prefix_and_holds_buffers(tmp_path):
    def change(tensors):
        extra = {"h.0.attn.bias": np.ones((1, 1, 12, 12), bool), "multiple_choice_head.summary.weight": np.ones(3)}
        return {name.removeprefix("transformer."): value for name, value in tensors.items()} | extra

    with pytest.warns(UserWarning, match=r"does not use: `multiple_choice_head`\.$"):
        assert_logits(plan_of(rewritten("gpt2", tmp_path, change)), "gpt2-plain")


@pytest.mark.filterwarnings("error")
def test_layers_that_the_config_leaves_out_are_named(tmp_path):
    assert plan_of(CHECKPOINTS / "llama").check().to_json()["notes"] == []
    planned = plan_of(copy_of("llama", tmp_path, num_hidden_layers=1))
    note = "The checkpoint has weights that the config's model of 1 layer does not use: `layers.1`."
    assert planned.check().to_json()["notes"] == [note]
    for act in (lambda: planned.build().close(), lambda: planned.write_shards(tmp_path / "shards")):
        with pytest.warns(UserWarning, match=note) as caught:
            act()
        assert caught[0].filename == __file__


@pytest.mark.parametrize("keeps_both", [False, True])
def test_a_tied_embedding_may_be_stored_as_the_head(keeps_both, tmp_path):
    def change(tensors):
        return (tensors if keeps_both else without(tensors, EMBEDDING)) | {"lm_head.weight": tensors[EMBEDDING].copy()}

    found = weights(rewritten("qwen2", tmp_path, change))[EMBEDDING]
    np.testing.assert_array_equal(found, weights(CHECKPOINTS / "qwen2")[EMBEDDING])


@pytest.mark.parametrize(
    ("change", "config", "message"),
    [
        (lambda t: without(t, NORM), {}, f"no tensor `{NORM}`"),
        (lambda t: t | {NORM: t[NORM][:5]}, {}, rf"`{NORM}` .* has the shape \[5\], and the config needs \[16\]"),
        (lambda t: t | {NORM: t[NORM].astype("int8")}, {}, f"`{NORM}` .* is stored as I8"),
        (lambda t: t | {"lm_head.weight": t[EMBEDDING] + 1}, {}, "different values.*`tie_word_embeddings` to false"),
        (lambda t: t, {"tie_word_embeddings": False}, "no tensor `lm_head.weight`.*`tie_word_embeddings` to true"),
        (lambda t: t | {"model.layers.1.mlp.up_proj.bias": t[NORM] + 1}, {}, "layers.1.mlp.up_proj.bias`.* no place"),
        (lambda t: t | {"lm_head.bias": t[NORM] + 1}, {}, "`lm_head.bias`.* no place"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named_and_planning_does_not_mind(change, config, message, tmp_path):
    planned = plan_of(rewritten("qwen2", tmp_path, change, **config))
    assert planned.to_json()["model"]["has_weights"]
    with pytest.raises(AxiscopeError, match=message):
        planned.build()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], f"`{NORM}` in `model.safetensors` is truncated"),
        (lambda data: data[:100], "header is truncated"),
        (lambda data: b"", "not a safetensors file"),
        (lambda data: b"<!DOCTYPE html><title>Sign in</title>", "`model.safetensors` is an HTML page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data.replace(b"data_offsets", b"data_offsetz"), "damaged description"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    file = copy_of("qwen2", tmp_path) / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(AxiscopeError, match=message):
        weights(file.parent)


def test_an_index_must_name_files_that_lie_beside_it(tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(AxiscopeError, match=r"lacks `model-00002-of-00002.safetensors`, which holds `lm_head.weight`"):
        weights(folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {NORM: "../model.safetensors"}}))
    with pytest.raises(AxiscopeError, match="file beside it"):
        weights(folder)


def test_a_folder_without_safetensors_plans_and_never_runs_on_random_weights(tmp_path):
    folder = copy_of("qwen2", tmp_path)
    (folder / "model.safetensors").unlink()
    assert not plan_of(folder).to_json()["model"]["has_weights"]
    with pytest.raises(AxiscopeError, match=r"has no `model.safetensors`"):
        plan_of(folder).build()
    (folder / "pytorch_model.bin").touch()
    with pytest.raises(AxiscopeError, match=r"`pytorch_model.bin`.*can run any code"):
        plan_of(folder).build()


def test_random_weights_are_the_same_in_every_process():
    code = (
        "from huggingface.cases import *\n"
        "print([float(read().sum()) for read in program_of(config=config_of('llama')).stored.values()])"
    )
    settings = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    elsewhere = json.loads(subprocess.check_output([sys.executable, "-c", code], env=settings))
    assert elsewhere == [float(read().sum()) for read in program_of(config=config_of("llama")).stored.values()]
    assert len(set(elsewhere)) == len(elsewhere)

"""The address of a model's page, in place of its id."""

import pytest

from axiscope import AxiscopeError
from axiscope.api.request import parse_request

MODEL = {"hub": "team/tiny"}


def read(address, **given):
    return parse_request({"program": {"hub": address, **given}}).program.model_dump(exclude_none=True)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (" team/tiny/ ", MODEL),
        ("team/tiny/tree/main", MODEL),
        ("team/tree", {"hub": "team/tree"}),
        ("huggingface.co/team/tiny", MODEL),
        ("HTTP://www.huggingface.co/team/tiny/tree/main/?library=transformers#top", MODEL),
        ("https://huggingface.co/team/tiny.git", MODEL),
        ("https://hf.co/team/tiny/blob/main/config.json", MODEL),
        ("https://huggingface.co/gpt2/tree/main/onnx", {"hub": "gpt2"}),
        ("huggingface.co/team/tiny/tree/refs%2Fpr%2F1", MODEL | {"revision": "refs/pr/1"}),
        ("hf.co/team/tiny/resolve/v2/a/b.onnx?download=true", MODEL | {"revision": "v2", "file": "a/b.onnx"}),
        ("https://other.test/team/tiny", {"hub": "https://other.test/team/tiny"}),
    ],
)
def test_an_address_gives_the_repository_the_revision_and_the_file(address, expected):
    assert read(address) == expected


def test_a_revision_that_is_given_holds():
    assert read("hf.co/team/tiny/tree/v2", revision="a" * 40) == MODEL | {"revision": "a" * 40}


@pytest.mark.parametrize("ending", ["tree/main/encoder", "blob/main/encoder/config.json"])
def test_a_folder_does_not_pass_for_its_repository(ending):
    with pytest.raises(AxiscopeError, match="in the folder `encoder`"):
        read(f"hf.co/team/tiny/{ending}")

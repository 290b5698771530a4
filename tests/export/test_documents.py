"""The TVMScript and Markdown exports."""

import re
from collections import Counter

import pytest
from markdown_it import MarkdownIt

import axiscope
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.types import TensorType
from export.plans import BERT, ODD_NAMES, REQUESTS, planned
from programs import assert_right, kinds, placements, plan, plan_graph, script
from random_placements import random_plan

ODD_TENSORS = (*ODD_NAMES, "<img src=x> [a](b) *c* _d_ \\| &amp; www.e.com", "w*", "w1", "w2", "w3")


def read_back(plan):
    return axiscope.plan({"program": {"source": plan.export("tvmscript")}})


def odd_plan():
    builder = GraphBuilder()
    total = builder.parameter("x", TensorType((4, 4), "float32"), "input")
    for name in ODD_TENSORS:
        total = builder.apply("matmul", [total, builder.parameter(name, total.type, "weight")], f"{name} y")
    return plan_graph(builder.finish([total]), (2,), [(name, "S[0]") for name in ODD_TENSORS if "*" not in name])


@pytest.mark.parametrize("name", [*(name for name in REQUESTS if name not in ("llama", "llama_2d", "phi3")), "bert"])
@pytest.mark.sampled(2)
def test_a_script_reads_back_to_the_same_plan(name):
    original = axiscope.plan(BERT) if name == "bert" else planned(name)
    again = read_back(original)
    shards = {name.replace(".", "_"): original.shards(name) for name in original.to_json()["order"] if "/" not in name}
    assert {name: again.shards(name) for name in shards} == shards
    assert again.to_json()["meshes"] == original.to_json()["meshes"]
    assert kinds(again) == kinds(original)
    assert not any("Read back" in note for note in original.export_file("tvmscript").notes)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.sampled(4)
def test_a_random_script_has_the_same_placements_and_only_what_tvm_reads(seed):
    original = random_plan(seed)[0]
    text, theirs = original.export("tvmscript"), placements(read_back(original))
    ours = {name: placement for name, placement in placements(original).items() if name.isidentifier()}
    assert ours.items() <= theirs.items()
    assert "R.DTensor" not in text and "?" not in text and "import " not in text


def moves_of(plan):
    """By the tensor's own name, whether the script moves it before its call or after."""
    shown = plan.to_json()
    return Counter(
        (re.sub("_(computed|placed)$", "", move["tensor"]), move["kind"].replace("_", "-"), *move_fields(move))
        for move in shown["collectives"] + shown["transfers"]
    )


def move_fields(move):
    return move["before"], move["after"], f"{move['sent_bytes']:,}"


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sampled(8)
def test_the_notes_of_a_script_list_exactly_the_collectives_that_differ(seed):
    original = random_plan(seed)[0]
    moves = moves_of(original)
    for note in original.export_file("tvmscript").notes:
        pattern = r"(lacks the plan's|adds an?) (\S+) of (.*) from (.*) to (.*), which sends (\S+) bytes(?:, (\d+))?"
        if told := re.search(pattern, note):
            names = re.findall("`(.*?)`", told[3])
            for name in names:
                moves[name, told[2], *told.group(4, 5, 6)] += (
                    (-1) ** ("lacks" in told[1]) * int(told[7] or 1) / len(names)
                )
    assert +moves == moves_of(read_back(original))


def test_exporting_a_script_again_adds_no_calls_and_it_still_runs():
    once = read_back(planned("mlp_2d"))
    assert once.export("tvmscript") == planned("mlp_2d").export("tvmscript")
    assert_right(once)


def test_a_script_says_what_it_leaves_out():
    source = script(f"c = R.const({[0.5] * 5000})\ny = R.add(x, c)\nreturn y", x=(5000,))
    exported = plan(source, 3, {"x": "S[0]"}, devices={"*": "cuda"}).export_file("tvmscript")
    for words in ("Targets", "without their values: `c", "not into equal"):
        assert any(words in note for note in exported.notes)
    assert '"cuda' not in exported.content


def test_odd_names_stay_data_in_code():
    from export.test_tables import check_shares

    for format in ("jax", "dtensor"):
        check_shares(odd_plan(), format)
    assert kinds(read_back(odd_plan())) == kinds(odd_plan())


def rows_of(report):
    """Each table row as its cells' text, as a renderer sees it, and the kinds of all inline markup."""
    rows, markup = [], set()
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(report):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 3:
            rows[-1].append("".join(child.content for child in token.children))
        markup |= {child.type for child in token.children or ()} | ({"html"} if "html" in token.type else set())
    return rows, markup


def test_the_report_has_the_totals_and_each_collective_with_its_cause():
    rows, _ = rows_of(planned("llama").export("markdown"))
    document = planned("llama").to_json()
    reduced = [row for row in rows if row[0] == "all_reduce"]
    assert [row[1:3] for row in reduced] == [
        ["model.embed_tokens.output", "1"],
        ["model.layers.*.self_attn.o_proj.output", "3"],
        ["model.layers.*.mlp.down_proj.output", "3"],
    ]
    assert reduced[1][-1] == document["collectives"][1]["why"].replace("`", "")
    # Seven all-reduces of 8 × 8 × 64 floats among four devices.
    assert ["Sent by the busiest device", f"{7 * 2 * 8 * 8 * 64 * 4 * 3 // 4 // 1024} KiB"] in rows


def test_the_report_shows_transfers_and_cuts_that_a_placement_does_not_tell():
    assert any(row[:2] == ["transfer", "down"] for row in rows_of(planned("stages").export("markdown"))[0])
    assert "axis 0 is cut into 0:160, 160:288" in planned("nine_heads").export("markdown")


def test_odd_names_stay_text_in_the_report():
    rows, markup = rows_of(odd_plan().export("markdown"))
    assert markup | rows_of(planned("odd_names").export("markdown"))[1] == {"text", "code_inline"}
    shown = {row[0]: row for row in rows}
    for name in ODD_TENSORS[:3]:
        assert shown[name.replace("\n", "\\n").replace("\u2028", "\\u2028")][2] == "float32[4, 4]"

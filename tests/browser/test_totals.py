"""The bar of totals says when a figure is not the whole truth."""

import onnx
import pytest
from playwright.sync_api import expect

from browser.explorer import MLP, PATIENCE_MS, SPLIT_MLP, model_bytes


def test_repeated_work_and_uneven_shards_follow_the_mesh(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP | {"mesh": {"dp": 2, "tp": 2}, "shard": {"w_up": "R, S[1]"}}, {})
    expect(explorer.totals).to_contain_text("of the work is repeated")
    expect(explorer.totals).to_contain_text("sent per device")
    explorer.set_mesh("tp=3")
    expect(explorer.totals).not_to_contain_text("repeated")
    expect(explorer.totals).to_contain_text("weights, fullest device")


def test_an_op_of_unknown_cost_makes_the_time_a_bound(explorer):
    noise = onnx.helper.make_node("RandomUniformLike", ["a"], ["c"])
    explorer.open_bytes("noise.onnx", model_bytes([noise], ["a", "b"], "c"))
    expect(explorer.totals).to_contain_text("≥")
    expect(explorer.totals).to_contain_text("without RandomUniformLike")


@pytest.mark.long
def test_a_sixteen_bit_run_says_that_it_is_checked_by_steps(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP | {"program": {"source": MLP.replace("float32", "bfloat16")}}, {})
    explorer.button("Run").click()
    expect(explorer.view).to_contain_text("every step was compared by itself", timeout=PATIENCE_MS)

"""Jobs of every kind outlive a reload, and belong to the program that they were started for."""

import pytest
from playwright.sync_api import expect

from browser.explorer import MLP, PATIENCE_MS, SPLIT_MLP

# Sizes that no other test has, since the server's tuning records are shared.
ENDLESS = {"kind": "tune", "trials": 100_000, "request": {"program": {"source": MLP.replace("(16, 32)", "(25, 32)")}}}


@pytest.fixture
def free_the_queue(mlp):
    """Jobs wait behind a long one until this is called."""
    jobs = f"{mlp.server}/api/v1/jobs"
    blocker = f"{jobs}/{mlp.page.request.post(jobs, data=ENDLESS).json()['id']}"
    yield lambda: mlp.page.request.delete(blocker)
    mlp.page.request.delete(blocker)


@pytest.mark.long
def test_jobs_are_followed_through_reloads_and_shown_only_for_their_own_request(mlp, free_the_queue):
    view, others = mlp.view, mlp.view.locator(".other-job")
    mlp.set_mesh("tp=2")
    for tab, button in [("Kernels", "Time them all"), ("Find", "Search"), ("Run", "Run this plan")]:
        mlp.show(tab)
        view.get_by_role("button", name=button, exact=True).click()
        expect(view.locator("button:disabled", has_text="Cancel")).to_have_count(0)
    mlp.reload()
    expect(view.get_by_role("heading")).to_have_text("Waiting for a worker…")
    expect(others).to_contain_text(["A timing job that you started earlier", "A search that you started earlier"])
    mlp.add_rule("x", "R")
    expect(view.get_by_role("heading")).to_have_text("Changed since the last run")
    expect(others).to_have_count(3)
    mlp.button("Undo").click()

    mlp.visit_link(SPLIT_MLP | {"mesh": {"tp": 8}}, {"title": "other.py", "tab": "run"})
    expect(view.get_by_role("heading")).to_have_text("Check this plan by running it")
    expect(mlp.totals).not_to_contain_text("last run")
    expect(others).to_contain_text([f"{kind} that you started for mlp.py" for kind in ["job", "search", "run"]])
    others.filter(has_text="search").get_by_role("button", name="Cancel").click()
    expect(others).to_have_count(2)
    free_the_queue()
    expect(others).to_have_count(0, timeout=PATIENCE_MS)
    expect(view.get_by_role("heading")).to_have_text("Check this plan by running it")

    mlp.recent_work().filter(has_text="mlp.py").click()
    expect(mlp.totals).to_contain_text("Matches unsharded")
    mlp.reload()
    expect(view.get_by_role("heading", name="Matches unsharded")).to_be_visible()
    mlp.show("Find")
    expect(view).to_contain_text("Cancelled before a plan")
    mlp.show("Kernels")
    expect(view.get_by_role("list", name="Measured times")).to_contain_text("fastest")

"""Tuning and the schedule editor, in the Kernels view. No test depends on which schedule is faster."""

import re

import pytest
from playwright.sync_api import expect

from browser.accessibility import OVERFLOW, findings
from browser.explorer import MLP, PATIENCE_MS

# Sizes that no other test has, since the server's tuning records are shared.
TUNED = {"program": {"source": MLP.replace("(16, 32)", "(19, 32)")}}
EDITED = {"program": {"source": MLP.replace("(16, 32)", "(21, 32)")}}
FOLLOWED = {"program": {"source": MLP.replace("(16, 32)", "(23, 32)")}}


def assert_accessible(explorer):
    assert findings(explorer, ".view-body") == []
    assert explorer.view.evaluate(OVERFLOW) == []


@pytest.fixture
def start_tuning(new_explorer):
    """Starts from the keyboard, and returns the job's address. No job outlives its test, since the queue is shared."""
    started = []

    def start(explorer, trials):
        explorer.view.get_by_label("Trials").fill(str(trials))
        with explorer.page.expect_response("**/jobs") as reply:
            explorer.page.keyboard.press("Enter")
        job = f"{explorer.server}/api/v1/jobs/{reply.value.json()['id']}"
        started.append((explorer.page, job))
        return job

    yield start
    for page, job in started:
        page.request.delete(job)


@pytest.mark.long
def test_tuning_is_watched_cancelled_after_a_reload_and_finished(new_explorer, start_tuning):
    explorer = new_explorer(1280, 720)
    page, view = explorer.page, explorer.view
    explorer.visit_link(TUNED, {"tab": "kernels"})
    explorer.button("Tuning").click()
    status, marks = view.get_by_role("status"), view.locator("[data-chart=best-so-far] .scatterlayer .point")

    job = start_tuning(explorer, 100_000)
    expect(marks.nth(2)).to_be_attached(timeout=PATIENCE_MS)
    expect(view).to_contain_text(re.compile(r"Trial \d+ of 100,000"))
    page.reload()
    expect(view).to_contain_text("Tuning · Trial")
    explorer.button("Tuning").click()
    explorer.button("Cancel").click()
    expect(status).to_contain_text("Cancelled.")
    explorer.wait()
    kept = page.request.get(job).json()
    assert kept["state"] == "cancelled"
    expect(marks).to_have_count(sum(bool(time) for each in kept["result"]["kernels"] for time in each["trial_seconds"]))

    job = start_tuning(explorer, 3)
    expect(status).to_contain_text("Finished.", timeout=PATIENCE_MS)
    explorer.wait()
    report = page.request.get(job).json()["result"]
    funnel = view.get_by_role("table", name="Funnel")
    expect(funnel.get_by_role("rowheader")).to_have_text([stage["name"] for stage in report["stages"]])
    expect(funnel.get_by_role("row", name=re.compile("^Measure")).get_by_role("cell").nth(1)).to_have_text("3")
    winners = [kernel["name"] for kernel in report["kernels"] if kernel["trace"]]
    expect(view.locator("[data-chart=roofline] .scatterlayer .point")).to_have_count(2 + len(winners))
    expect(view.locator("[data-chart=roofline]")).to_contain_text("nominal figure per core")
    assert_accessible(explorer)

    view.get_by_role("table", name="Tuned kernels").get_by_title("down", exact=True).click()
    expect(page.locator(".line-selected")).to_contain_text("down = R.matmul")
    explorer.button("Open its schedule").click()
    expect(view.get_by_role("textbox", name="Schedule of down")).to_be_visible()
    chosen = view.get_by_role("group", name="Implementation").get_by_role("button", pressed=True)
    listed = page.request.post(f"{explorer.server}/api/v1/kernels", data=TUNED).json()["kernels"]
    implementations = {kernel["name"]: kernel["implementation"] for kernel in listed}
    expect(chosen).to_have_text(implementations["down"])
    assert [implementations[name] for name in winners] == ["tuned"] * len(winners)


@pytest.mark.long
def test_a_schedule_is_edited_and_timed_and_an_illegal_step_is_refused(new_explorer):
    explorer = new_explorer(1280, 720)
    page, view = explorer.page, explorer.view
    explorer.visit_link(EDITED, {"tab": "kernels", "selection": {"tensor": "down"}})
    explorer.button("Schedule").click()
    editor = view.get_by_role("textbox", name="Schedule of down")
    original = editor.inner_text()

    def replace(text):
        editor.click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(text)

    replace("# mine\n\nsplit i0 7\nvectorize <b>nowhere</b>\n")
    page.keyboard.press("ControlOrMeta+Enter")
    expect(view.get_by_role("alert")).to_contain_text("Step 2, vectorize <b>nowhere</b>", timeout=PATIENCE_MS)
    expect(view.get_by_role("alert")).to_contain_text("there is no loop")
    expect(view.locator(".line-refused")).to_have_text("vectorize <b>nowhere</b>")
    assert_accessible(explorer)

    replace("split i0 7")
    expect(view.locator(".line-refused, [role=alert]")).to_have_count(0)
    explorer.button("Re-time").click()
    times = view.get_by_role("list", name="Times of the edit")
    expect(times).to_contain_text("fastest", timeout=PATIENCE_MS)
    chosen = view.get_by_role("group", name="Implementation").get_by_role("button", pressed=True).inner_text()
    expect(times.locator("code")).to_have_text([chosen, "edited"])
    explorer.button("Loops").click()
    expect(view.get_by_role("textbox")).to_contain_text("range(7)")
    explorer.button("Schedule").click()

    # A time is withdrawn with its text, and a link keeps the text.
    replace("split i0 3")
    expect(times).to_have_count(0)
    explorer.visit(explorer.share())
    expect(editor).to_have_text("split i0 3")
    explorer.button("Revert").click()
    expect(editor).to_have_text(original, use_inner_text=True)


@pytest.mark.long
def test_an_edit_belongs_to_its_target_and_the_code_tabs_show_it(new_explorer):
    explorer = new_explorer()
    keyboard, view = explorer.page.keyboard, explorer.view
    explorer.visit_link(
        EDITED, {"tab": "kernels", "selection": {"tensor": "down"}, "details": {"kernels.code": "schedule"}}
    )
    editor = view.get_by_role("textbox", name="Schedule of down")
    editor.click()
    keyboard.press("ControlOrMeta+a")
    # Each step is legal by itself, but they do not fit together.
    explorer.type("split i0 7\nvectorize i0.1\nsplit i1 2")
    explorer.button("Loops").click()
    expect(view.get_by_role("status")).to_contain_text("Step 2", timeout=PATIENCE_MS)
    explorer.button("Correct the schedule").click()
    expect(view.locator(".line-refused")).to_have_text("vectorize i0.1")

    editor.click()
    keyboard.press("ControlOrMeta+a")
    explorer.type("split i0 7")
    explorer.button("Loops").click()
    expect(view.get_by_role("textbox")).to_contain_text("range(7)", timeout=PATIENCE_MS)
    explorer.button("Schedule").click()
    targets = explorer.inspector.get_by_role("group", name="Target")
    targets.get_by_role("button", name="cuda").click()
    expect(explorer.button("PTX")).to_be_visible(timeout=PATIENCE_MS)
    expect(explorer.button("Revert")).to_be_disabled()
    targets.get_by_role("button", name="llvm").click()
    expect(editor).to_have_text("split i0 7", timeout=PATIENCE_MS)


@pytest.mark.long
def test_a_job_is_followed_through_a_lost_connection_and_reloads(new_explorer, start_tuning):
    """A reload breaks off the question under way, just as the network does. Neither ends the job."""
    explorer = new_explorer()
    page, view = explorer.page, explorer.view
    explorer.refusals_expected = True
    explorer.visit_link(FOLLOWED, {"tab": "kernels", "details": {"tuning.shown": True}})
    job = start_tuning(explorer, 100_000)
    expect(explorer.button("Cancel")).to_be_visible()

    page.route(job, lambda route: route.abort())
    expect(view).to_contain_text("Waiting for the server")
    for _ in range(2):
        page.reload()
        expect(view).to_contain_text("Waiting for the server")
    page.unroute(job)
    expect(view).to_contain_text(re.compile(r"Trial \d+ of 100,000"), timeout=PATIENCE_MS)
    explorer.button("Cancel").click()
    expect(view.get_by_role("status")).to_contain_text("Cancelled.")

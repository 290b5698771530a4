"""A plan in a notebook's cell. The pictures are the service's, so a process of its own draws them."""

import base64
import json
import subprocess
from html import escape
from typing import TYPE_CHECKING

from axiscope.api.request import pairs
from axiscope.documents import plans
from axiscope.documents.parts import Json
from axiscope.system.children import child_environment, python_command
from axiscope.system.wording import count, format_bytes, format_seconds, format_share, mesh_name
from axiscope.targets.assignment import resolve_wishes

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

COMPANION = "axiscope_web.notebook"
DRAWING_SECONDS = 30


def request_of(plan: "Plan") -> Json:
    """A request that plans to `plan`, with the targets that a callback chose as rules."""
    request, wishes = plan.request.model_dump(mode="json", exclude_defaults=True), plan.assignment.wishes
    if wishes != resolve_wishes(plan.program, pairs(plan.request.devices)):
        request["devices"] = [[node.name, str(target)] for node, target in wishes.items()]
    return request


def html_of(plan: "Plan") -> str:
    """It has no script and refers to no file, so a saved notebook shows the same."""
    document = plan.to_json()
    figures = "".join(
        f'<div><b style="font-size:1.15em">{escape(value)}</b><br><small>{escape(label)}</small></div>'
        for value, label in _figures(document)
    )
    warnings = "".join(
        f"<p>{escape(each['message'])}</p>" for each in document["diagnostics"] if each["severity"] == "warning"
    )
    return (
        f'<div><p><b>{escape(_heading(plan))}</b></p><div style="display:flex;flex-wrap:wrap;gap:8px 28px;'
        f'margin:8px 0">{figures}</div>{warnings}{_pictures(request_of(plan))}</div>'
    )


def _heading(plan: "Plan") -> str:
    kind = {
        "forward": "A forward pass",
        "train": "A training step",
        "prefill": "A prefill",
        "decode": "A decoding step",
    }
    mesh, stages = plan.meshes[0], len(plan.meshes)
    layout = mesh_name(zip(mesh.names, mesh.shape, strict=True))
    return f"{kind[plan.request.workload.kind]} on {f'{stages} meshes, the first of them ' * (stages > 1)}{layout}"


def _figures(document: plans.Plan) -> list[tuple[str, str]]:
    totals, hardware = document["totals"], document["hardware"]
    room = f"{'of' if totals['fits'] else 'too much for'} {format_bytes(hardware['memory_bytes'])}"
    speed, unchecked = totals["tokens_per_second"], "" if document["trust"]["checked"] else ", unchecked"
    figures = [
        (
            "≥ " * bool(document["unpriced"]) + format_seconds(totals["seconds"]),
            f"predicted on {hardware['name']}{unchecked}",
        ),
        (format_bytes(totals["peak_bytes"]), f"peak memory, {room}"),
        (format_bytes(totals["weight_bytes"]), "weights per device"),
        (
            format_bytes(totals["sent_bytes"]),
            f"sent per device, in {count(len(document['collectives']), 'collective')}",
        ),
        (format_share(totals["mfu"]), "MFU"),
    ]
    return figures + ([(f"{speed:,.0f}", "tokens a second")] if speed else [])


def _pictures(request: Json) -> str:
    try:
        drawn = subprocess.run(
            python_command("-m", COMPANION, "draw"),
            input=json.dumps(request).encode(),
            capture_output=True,
            env=child_environment(),
            timeout=DRAWING_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return f"<p>Its pictures take more than {DRAWING_SECONDS} s. Call <code>show()</code> to see it.</p>"
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"<p>Its pictures could not be drawn. {escape(cause)}</p>"
    views = json.loads(drawn.stdout).items()
    return "".join(_picture(view.capitalize(), reply, is_open=view == "graph") for view, reply in views)


def _picture(title: str, reply: Json, is_open: bool) -> str:
    """As an image, so that its styles and ids stay its own."""
    if "refusal" in reply:
        body = escape(reply["refusal"])
    else:
        source = f"data:image/svg+xml;base64,{base64.b64encode(reply['svg'].encode()).decode()}"
        body = f'<img alt="{title}" src="{source}" style="max-width:100%"/>'
    return (
        f'<details{" open" * is_open}><summary style="cursor:pointer">{title}</summary>'
        f'<div style="max-height:640px;overflow:auto">{body}</div></details>'
    )

"""Routes for launch settings, which are written as exports. A pasted command is read and never run."""

from functools import partial

from flask import Response

from axiscope.export.launch import FRAMEWORKS
from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.plans import ask_planner
from axiscope_web.workers import answers


@api.post("/launches/read")
@api.input(documents.LaunchBody, arg_name="body")
@api.output(documents.LaunchReadingReply)
def read_launch(body: documents.LaunchBody) -> Response:
    """Turn a command line of torchtitan, Megatron-LM, vLLM or SGLang into a request, and list what is ignored."""
    return ask_planner(partial(answers.launch_reading, **dict(body)))


@api.post("/launches/<framework>/check")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.LaunchCheckReply)
@api.doc(description=f"The frameworks are {', '.join(FRAMEWORKS)}.")
def check_launch(framework: str, body: documents.PlanBody) -> Response:
    """Say why a framework cannot run the plan, and the nearest layout that it can."""
    return ask_planner(partial(answers.launch_check, framework=framework), body.root)

"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Program = Annotated[str, typer.Argument(help="A request, script, ONNX file, checkpoint, hub id or example.")]
Mesh = Annotated[str | None, typer.Option(metavar="NAME=N,...", help="Mesh axes, outermost first: dp=2,tp=4.")]
Shard = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB=PLACEMENT", help="A rule, like '*.query.weight=S[1]'. Repeat it; the last match wins."),
]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="A language model's mesh and rules, like tensor or data_tensor.")
]
Dim = Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="The size of a symbolic dimension. Repeat it.")]
Hardware = Annotated[str | None, typer.Option(metavar="NAME", help="Predict time on host, a100, h100 or tpu-v5e.")]
Dtype = Annotated[str | None, typer.Option(metavar="TYPE", help="A checkpoint's float type, if not its own.")]
Device = Annotated[list[str] | None, typer.Option(metavar="PATTERN=TARGET", help="Like op:matmul=cuda. Repeat it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the REST API gives it.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save it instead of printing it.")]

"""Fuzzes one parser with atheris, guided by coverage:

    .venv/bin/python tests/fuzz/run.py script|placement|trace FOLDER -max_total_time=300

Other options are libFuzzer's. FOLDER keeps the corpus between runs. The first input for each kind of fault goes to
FOLDER/faults, with its traceback, and the run goes on. An input that takes 20 s ends the run, and goes there too.
"""

import random
import sys
import traceback
from pathlib import Path

import atheris

INSTRUMENTED = {
    "script": ("axiscope.frontends.script", "axiscope.frontends.kinds", "axiscope.ops.views"),
    "placement": ("axiscope.ir.placement",),
    "trace": ("axiscope.targets.space", "axiscope.kernels.schedule", "axiscope.kernels.gpu_schedule"),
}


def main(name, folder, *options):
    # atheris's `include` takes whole top-level packages, which would take several times as long to load and to run.
    root = Path(__file__).parents[2] / "compiler"
    modules = (".".join(path.relative_to(root).with_suffix("").parts) for path in root.glob("axiscope/**/*.py"))
    others = [module.removesuffix(".__init__") for module in modules if not module.startswith(INSTRUMENTED[name])]
    with atheris.instrument_imports(include=["axiscope"], exclude=others):
        from parsers import PARSERS

        parser = PARSERS[name]
        seeds = parser.seeds()

    corpus, faults = Path(folder) / "corpus", Path(folder) / "faults"
    for made in (corpus, faults):
        made.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_text(seed, encoding="utf-8")

    def check(data):
        try:
            parser.check(data.decode(errors="surrogateescape"))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kept = faults / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not kept.exists():
                kept.write_bytes(data)
                kept.with_suffix(".traceback").write_text(traceback.format_exc(), errors="replace")
                print(f"FAULT: {kept}", flush=True)

    def mutate(data, size, seed):
        chance = random.Random(seed)
        if chance.random() < 0.2:
            return atheris.Mutate(data, size)
        return parser.mutate(data.decode(errors="surrogateescape"), chance).encode(errors="surrogatepass")[:size]

    defaults = ["-timeout=20", "-max_len=20000", "-len_control=0", f"-artifact_prefix={faults}/"]
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *options], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

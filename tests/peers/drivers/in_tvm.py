"""Parses each script of a folder. A file beside one asks for it to be run, or to have its sharding propagated."""

import json
import sys
from pathlib import Path

import numpy as np
import tvm
from tvm import relax


@relax.expr_functor.mutator
class WithoutAnnotations(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return call.args[0] if call.op == tvm.ir.Op.get("relax.dist.annotate_sharding") else call


def run(module, arrays):
    module["main"] = WithoutAnnotations(module).visit_expr(module["main"])
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, arrays))
    return (result if hasattr(result, "numpy") else result[0]).numpy()


def placements(module):
    main = relax.distributed.transform.PropagateSharding()(relax.transform.LegalizeOps()(module))["main"]
    return {variable.name: str(variable.ty.placement).strip('"') for variable in main.params}


if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*.relax")):
        outcome = {}
        try:
            text = path.read_text(encoding="utf-8")
            outcome["parameters"] = len(tvm.script.from_source(text)["main"].params)
            if path.with_suffix(".npz").exists():
                np.save(
                    path.with_suffix(".npy"),
                    run(tvm.script.from_source(text), np.load(path.with_suffix(".npz")).values()),
                )
            if path.with_suffix(".propagate").exists():
                outcome["placements"] = placements(tvm.script.from_source(text))
        except Exception as error:
            outcome["error"] = str(error)[-600:]
        path.with_suffix(".json").write_text(json.dumps(outcome))

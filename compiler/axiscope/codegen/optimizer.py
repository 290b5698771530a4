"""Parses, verifies and optimises a module, in the same way for every LLVM target."""

import llvmlite.binding as llvm


def optimized(
    text: str, context: llvm.ContextRef, machine: llvm.TargetMachine, is_laid_out: bool = False
) -> llvm.ModuleRef:
    """A module that `is_laid_out` has nothing to hoist or inline. Tidying it takes a fifth of the time."""
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The schedule has decided all of that.
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = False
    with (
        llvm.create_pass_builder(machine, options) as builder,
        _tidying() if is_laid_out else builder.getModulePassManager() as passes,
    ):
        passes.run(module, builder)
    return module


def _tidying() -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    return passes

"""Run as a program: compiles the search and writes its machine code to standard output."""

import sys
from typing import Any

from llvmlite import binding as llvm  # type: ignore[import-untyped]

from fuzzer.verification.timed.kernel import tasks
from fuzzer.verification.timed.kernel.native import ENTRY, target_machine


def machine_code() -> bytes:
    dispatcher: Any = tasks.perform
    (compiled,) = dispatcher.overloads.values()
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.fndesc.llvm_func_name:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


if __name__ == "__main__":
    sys.stdout.buffer.write(machine_code())

"""Making a program flat, so that each of its steps has a kernel."""

from collections.abc import Callable

from autotape._src.ir.program import Body, Builder, Program, same_inputs
from autotape._src.ir.signatures import Signature


def inline_calls(program: Program, keep_aliases: bool = False, keeps: Callable[[Body], bool] | None = None) -> Program:
    """Replace each call by the steps of its body, unless `keeps` says so, and pass-through steps by their operands."""
    for step in program.steps:
        if step.signature.passes_through or _is_opened(step.signature, keeps):
            builder = Builder(program.input_count)
            return builder.finish(_inline(program, same_inputs(program), builder, keep_aliases, keeps))
    return program


def _is_opened(signature: Signature, keeps: Callable[[Body], bool] | None) -> bool:
    return signature.body is not None and (keeps is None or not keeps(signature.body))


def _inline(
    program: Program, moved: list[int], builder: Builder, keep_aliases: bool, keeps: Callable[[Body], bool] | None
) -> list[int]:
    for step in program.steps:
        signature = step.signature
        if _is_opened(signature, keeps):
            body = signature.body
            inputs = body.new_slots([moved[step.operand(position)] for position in range(step.arity)])
            results = _inline(body, inputs, builder, keep_aliases, keeps)
            for position in range(signature.result_count):
                moved[step.slot + position] = results[position]
        elif signature.passes_through and not keep_aliases:
            for position in range(signature.result_count):
                moved[step.slot + position] = moved[step.operand(position)]
        else:
            builder.copy(step, moved)
    return [moved[slot] for slot in program.outputs]

"""A Numba pipeline for users' functions that return a pair of numbers.

Numba requires one type of all `return` statements. Users mix tuples, lists and arrays.
"""

from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.untyped_passes import TranslateByteCode
from numba.extending import register_jitable


@register_jitable
def convert_to_pair(result: tuple[float, float]) -> tuple[float, float]:
    """Return `result`, any sequence of two numbers, as a tuple of floats."""
    first, second = result
    return float(first), float(second)


@register_pass(mutates_CFG=False, analysis_only=False)
class _ConvertReturnValues(FunctionPass):
    _name = "convert_return_values_to_pairs"

    def __init__(self) -> None:  # It is abstract in the base class.
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        for block in state.func_ir.blocks.values():
            if isinstance(block.terminator, ir.Return):
                cast, location = block.body[-2], block.terminator.loc
                callee, pair = (block.scope.make_temp(location) for _ in range(2))
                function = ir.Global("convert_to_pair", convert_to_pair, location)
                call = ir.Expr.call(callee, [cast.value.value], (), location)
                block.body[-2:-2] = [
                    ir.Assign(function, callee, location),
                    ir.Assign(call, pair, location),
                ]
                cast.value = ir.Expr.cast(pair, location)
        return True


class PairReturnPipeline(CompilerBase):
    """A `pipeline_class` that compiles each `return x` as `return convert_to_pair(x)`."""

    def define_pipelines(self) -> list[PassManager]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.add_pass_after(_ConvertReturnValues, TranslateByteCode)
        manager.finalize()
        return [manager]

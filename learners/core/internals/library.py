"""Turning kernels into machine code once each.

numba optimises and assembles every function together with all that it calls, so a helper at the
end of a chain of calls is compiled again for each link. Here a helper stays unoptimised LLVM code
until it is linked into an entry: a function that Python can call.
"""

import contextlib
import gc
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from llvmlite.binding import parse_assembly
from numba.core.codegen import CPUCodeLibrary, JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

_BYTE = ir.IntType(8)


class _Library(JITCodeLibrary):
    """The code of one function. An entry's also gets that of all the helpers that it calls."""

    _is_entry = False

    def add_ir_module(self, module: Any) -> None:
        self._is_entry |= module.name == "wrapper"
        if module.name != "cfunc_wrapper":
            super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """All optimising waits for the entry."""
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        if not self._is_entry:
            self._finalized = True
            return
        exported = {function.name for function in self.get_defined_functions()}
        self._link_helpers(self._final_module)
        for function in self.get_defined_functions():
            if function.name not in exported:
                function.linkage = "internal"  # No other entry needs this copy of a helper.
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)
        self._finalize_final_module()

    def _helpers(self) -> dict[Any, None]:
        """All that it calls, however indirectly, in a fixed order."""
        helpers = dict.fromkeys(self._linking_libraries)
        for library in list(helpers):
            helpers |= library._helpers() if isinstance(library, _Library) else {}
        return helpers

    def _link_helpers(self, module: Any) -> None:
        for library in self._helpers():
            module.link_in(CPUCodeLibrary._get_module_for_linking(library), preserve=True)

    def _get_module_for_linking(self) -> Any:
        """For a caller that numba compiles in its own way, and which expects the helpers too."""
        whole = super()._get_module_for_linking().clone()
        self._link_helpers(whole)
        return whole

    def serialize_using_object_code(self) -> tuple[Any, ...]:
        """Nothing is linked to an entry, so in place of its LLVM code the names in it will do."""
        names = self._codegen._create_empty_module(self.name)
        for function in self.get_defined_functions():
            if function.linkage.name == "external":
                ir.GlobalVariable(names, _BYTE, function.name).initializer = _BYTE(0)
        return (
            self.name,
            "object",
            (self._get_compiled_object(), parse_assembly(str(names)).as_bitcode()),
        )

    @property
    def codegen(self) -> Any:
        """A helper has no place in memory at which numba could note its environment."""
        return self._codegen if self._is_entry else SimpleNamespace(set_env=lambda *_: None)


@contextlib.contextmanager
def compiling_once() -> Iterator[None]:
    """Other users of numba in this process keep its own way, since they wait for the lock."""
    generator = cpu_target.target_context.codegen()
    with global_compiler_lock:
        usual, collects = generator._library_class, gc.isenabled()
        generator._library_class = _Library
        gc.disable()  # The compiler makes millions of objects, and nearly all of them live on.
        try:
            yield
        finally:
            generator._library_class = usual
            if collects:
                gc.enable()

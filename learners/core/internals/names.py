"""The private names of numba that cache.py, dispatch.py and library.py call or override."""

import functools
import operator
import pkgutil
from collections.abc import Callable

import numba

_IN_MODULES = {
    "cgutils": "add_global_variable if_unlikely is_null unpack_tuple voidptr_t",
    "codegen": "CPUCodeLibrary._get_module_for_linking JITCodeLibrary",
    "compiler": "CompileResult._rebuild CompileResult._reduce",
    "compiler_lock": "global_compiler_lock",
    "cpu": "CPUTargetOptions._nrt CPUTargetOptions.no_cfunc_wrapper",
    "registry": "CPUDispatcher cpu_target.target_context",
    "runtime": "rtsys.initialize",
    "serialize": "dumps",
    "types": "int64._code",
}
_OF_A_DISPATCHER = (
    "_cache.load_overload _cache.save_overload _compiler.compile _insert _numba_type_ "
    "get_call_template overloads typingctx.resolve_value_type"
)
_OF_A_LIBRARY = (
    "_codegen._create_empty_module _codegen._data_layout _codegen._library_class "
    "_codegen._module_pass_manager _codegen.magic_tuple _codegen.set_env _final_module "
    "_finalize_final_module _finalized _get_compiled_object _linking_libraries "
    "_optimize_functions add_ir_module finalize get_defined_functions get_pointer_to_function "
    "serialize_using_object_code"
)


def missing() -> list[str]:
    """Those that the installed numba lacks."""
    dispatcher = numba.njit(lambda: None)
    absent = _lacked_by(lambda: dispatcher, _OF_A_DISPATCHER)
    absent += _lacked_by(lambda: dispatcher.targetctx.codegen().create_library(""), _OF_A_LIBRARY)
    for module, names in _IN_MODULES.items():
        absent += _lacked_by(functools.partial(pkgutil.resolve_name, f"numba.core.{module}"), names)
    return absent


def _lacked_by(get_owner: Callable[[], object], names: str) -> list[str]:
    try:
        operator.attrgetter(*names.split())(get_owner())
    except (AttributeError, ImportError) as error:
        return [error.name or str(error)]
    return []

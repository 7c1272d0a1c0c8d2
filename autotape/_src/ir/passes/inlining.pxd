cimport cython

from autotape._src.ir.program cimport Builder, Program, Step
from autotape._src.ir.signatures cimport Signature


@cython.locals(step=Step, builder=Builder)
cpdef Program inline_calls(Program program, bint keep_aliases=*, keeps=*)

cdef bint _is_opened(Signature signature, keeps) except -1

@cython.locals(step=Step, body=Program, signature=Signature, results=list, position=Py_ssize_t)
cdef list _inline(Program program, list moved, Builder builder, bint keep_aliases, keeps)

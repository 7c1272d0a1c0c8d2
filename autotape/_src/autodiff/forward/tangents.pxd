cimport cython

from autotape._src.autodiff.rules cimport run_rule
from autotape._src.base.caches cimport WeakMap
from autotape._src.ir.signatures cimport Signature
from autotape._src.record.state cimport Level, State, current_state
from autotape._src.record.trace cimport Value


cdef class Tangents(Level):
    cdef public WeakMap of_values
    cdef public dict of_variables
    cdef public set primals
    cdef public object batch

    cpdef read_variable(self, variable, Value value)

    @cython.locals(state=State, position=Py_ssize_t, pushed=list)
    cpdef record(self, Signature signature, list operands, list results)


cpdef list push(State state, Signature signature, list primals, list tangents, batch)

cimport cython

from autotape._src.base.collector cimport untrack
from autotape._src.ir.program cimport Body
from autotape._src.ir.signatures cimport Signature
from autotape._src.record.state cimport State
from autotape._src.record.trace cimport Holder


cdef Py_ssize_t _NEGLIGIBLE_STEPS


@cython.final
cdef class Parameter:
    cdef public Py_ssize_t position
    cdef public object type


@cython.final
cdef class Closure:
    cdef public Body program
    cdef public list assigned, leaves, sources
    cdef public object tree
    cdef Signature _signature
    cdef list _places

    @cython.locals(arguments=list, index=Py_ssize_t, parameter=Parameter)
    cpdef list arguments(self, State state, given=*)

    @cython.locals(arguments=list, place=Py_ssize_t, results=list)
    cpdef list call(self, State state, given, bint distinct=*)
    cpdef list commit(self, State state, list outputs)

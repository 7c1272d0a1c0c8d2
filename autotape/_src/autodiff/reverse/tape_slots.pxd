cimport cython

from autotape._src.base.collector cimport untrack
from autotape._src.record.trace cimport Value, computed


cdef Py_ssize_t _ABSENT


@cython.final
cdef class TapeSlots:
    cdef public list results
    cdef dict _others
    cdef long long _serial

    @cython.locals(value=Value)
    cdef Py_ssize_t find(self, operand) except? -1
    cdef bint is_slot(self, Py_ssize_t found) noexcept

    @cython.locals(slot=Py_ssize_t)
    cpdef get(self, operand)
    cpdef put(self, Value value, Py_ssize_t slot)

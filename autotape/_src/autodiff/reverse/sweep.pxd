cimport cython

from autotape._src.autodiff.reverse.masking cimport selection_of, selections_in
from autotape._src.autodiff.rules cimport Vector, run_rule
from autotape._src.ir.program cimport Program, Step
from autotape._src.record.state cimport State


cdef int _MASK, _NOTHING, _VALUE
cdef list _DETAILS


@cython.final
cdef class Sweep:
    cdef public list cotangents
    cdef State _state
    cdef Program _program
    cdef list _is_source, _needs, _values
    cdef object _sharing

    cpdef add(self, Py_ssize_t slot, Vector cotangent)
    cdef Vector _sum(self, Vector first, Vector second, bint keep_mask)

    @cython.locals(step=Step)
    cpdef run(self)

    @cython.locals(arity=Py_ssize_t, count=Py_ssize_t, position=Py_ssize_t, slot=Py_ssize_t, has_cotangent=bint, outgoing=list)
    cdef _pull_back(self, Step step)

    @cython.locals(first=int, position=Py_ssize_t, second=int, wanted=tuple)
    cdef _detail(self, Step step)


@cython.locals(step=Step, need=int, needs=list, position=Py_ssize_t, wanted=int)
cdef list _needs_in(Program program, dict of_sources, list selections)

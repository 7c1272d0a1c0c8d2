cimport cython

from autotape._src.ir.program cimport Program, Step
from autotape._src.ir.signatures cimport Signature


cdef int _NONE, _ROWS, _UNUSED


@cython.locals(arriving=int, has_any=bint, passed=int, position=Py_ssize_t, selection=int, selections=list, slot=Py_ssize_t, step=Step)
cpdef list selections_in(Program program, seeds)

@cython.locals(least=int, most=int, selection=int, slot=Py_ssize_t)
cpdef int selection_of(Step step, list selections) except -1

cdef int _passed_on(Signature signature, int arriving) except -1

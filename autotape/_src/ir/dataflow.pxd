cimport cython

from autotape._src.ir.program cimport Program, Step


cdef Py_ssize_t _NEVER


@cython.locals(position=Py_ssize_t, step=Step)
cpdef list upstream(Program program, slots, follows=*)

@cython.locals(slot=Py_ssize_t)
cpdef bint writes_any(Step step, list flags) except -1

@cython.locals(step=Step, index=Py_ssize_t, number=object, position=Py_ssize_t, slot=Py_ssize_t, use=Py_ssize_t, uses=list)
cpdef list last_uses(Program program)

@cython.locals(slot=Py_ssize_t, use=Py_ssize_t)
cpdef bint is_live(Step step, list uses) except -1

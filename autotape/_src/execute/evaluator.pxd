cimport cython

from autotape._src.execute.buffers cimport Buffer
from autotape._src.execute.runs cimport Run
from autotape._src.ir.dataflow cimport is_live, last_uses
from autotape._src.ir.program cimport Body, Program, Step
from autotape._src.ir.signatures cimport Signature
from autotape._src.ir.types cimport ArrayType


cdef class Kernels:
    cpdef Kernels for_run(self, bint is_aside)
    cpdef load(self, Buffer buffer)
    cpdef load_scalar(self, scalar, ArrayType value_type)
    cpdef run(self, Step step, list slots)
    cpdef Buffer store(self, result)


cdef class Listing:
    cdef public Program program
    cdef public list input_types, steps, uses, writes
    cdef public double nbytes

    @cython.locals(step=Step, least_write_bytes=double, nbytes=double, position=Py_ssize_t, slot=Py_ssize_t)
    cdef _list_steps(self)


cpdef bint runs_whole(Body body) except -1


cdef class Evaluation(Run):
    cdef public Kernels _kernels
    cdef public Listing _listing
    cdef public list _inputs, _slots
    cdef public object _failures
    cdef public bint _is_aside
    cdef public Py_ssize_t _next, _started

    cpdef list finish(self)

    @cython.locals(buffer=Buffer, index=Py_ssize_t)
    cdef list _loaded(self)

    @cython.locals(step=Step, index=Py_ssize_t, last_use=Py_ssize_t, position=Py_ssize_t, slot=Py_ssize_t)
    cdef _run_steps(self, list slots)

    @cython.locals(position=Py_ssize_t, signature=Signature)
    cdef _compute(self, Step step, list slots)

    @cython.locals(body=Body, inner=Evaluation, own=list, position=Py_ssize_t, program=Program, slot=Py_ssize_t)
    cdef _call(self, Step step, list slots)

    cdef Buffer _stored(self, list slots, slot)

cimport cython

from autotape._src.base.collector cimport untrack
from autotape._src.ir.signatures cimport Signature


cdef long long _HASH_FACTOR, _HASH_MASK


@cython.final
cdef class Step:
    cdef public Signature signature
    cdef public tuple rest
    cdef public Py_ssize_t arity, first, second, slot
    cdef public long long digest
    cdef tuple _operands

    cpdef Py_ssize_t operand(self, Py_ssize_t position) except? -1
    cdef bint does(self, Signature signature, Py_ssize_t first, Py_ssize_t second, tuple rest) except -1

    @cython.locals(operand=Py_ssize_t, place=Py_ssize_t, position=Py_ssize_t)
    cdef bint stays(self, list moved) except -1


@cython.locals(step=Step, digest=cython.longlong, operand=Py_ssize_t)
cdef Step _step(Py_ssize_t slot, Signature signature, Py_ssize_t first, Py_ssize_t second, tuple rest)

cdef long long _mixed(long long digest, long long number) noexcept


cdef class Program:
    cdef object __weakref__
    cdef public tuple outputs, steps
    cdef public Py_ssize_t input_count, slot_count
    cdef public long long fingerprint

    cpdef Program with_outputs(self, outputs)
    cpdef list new_slots(self, inputs)
    cpdef list filled(self, item)

    @cython.locals(step=Step, position=Py_ssize_t)
    cpdef list slot_types(self)

    @cython.locals(step=Step, nbytes=double, step_bytes=double)
    cpdef Py_ssize_t overhead(self) except -1

    @cython.locals(own=Step, theirs=Step, index=Py_ssize_t)
    cdef bint _is_like(self, Program other) except -1


@cython.locals(last=Step, program=Program)
cdef Program _program(tuple steps, Py_ssize_t inputs, tuple outputs, long long fingerprint)


cdef class Body(Program):
    cdef public tuple input_types
    cdef public list output_types
    cdef public object listing
    cdef public bint calls_python, is_stateful


cdef class Builder:
    cdef object __weakref__
    cdef public list inputs, steps
    cdef tuple _expected
    cdef public Py_ssize_t slot_count
    cdef public long long fingerprint

    @cython.locals(count=Py_ssize_t)
    cpdef Py_ssize_t add_input(self, source) except? 0

    @cython.locals(index=Py_ssize_t, expected=tuple)
    cdef Step expected(self)

    @cython.locals(fingerprint=cython.longlong)
    cdef bint _append(self, Step step) except -1

    @cython.locals(step=Step)
    cdef bint add_at(self, Py_ssize_t slot, Signature signature, Py_ssize_t first, Py_ssize_t second, tuple rest) except -1

    cdef Py_ssize_t add_split(self, Signature signature, Py_ssize_t first, Py_ssize_t second, tuple rest) except -1

    cpdef Py_ssize_t add(self, Signature signature, tuple operands) except -1

    @cython.locals(first=Py_ssize_t, second=Py_ssize_t, position=Py_ssize_t, slot=Py_ssize_t)
    cpdef copy(self, Step step, list moved)

    cpdef Program finish(self, outputs)

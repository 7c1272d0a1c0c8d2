cimport cython

from autotape._src.base.collector cimport untrack, untracked_reference
from autotape._src.execute.buffers cimport Buffer
from autotape._src.execute.runs cimport Run
from autotape._src.ir.program cimport Builder, Program, Step
from autotape._src.ir.signatures cimport Signature
from autotape._src.ir.types cimport ArrayType


cdef class Trace


@cython.final
cdef class Value:
    cdef object __weakref__
    cdef public ArrayType type
    cdef public Trace trace
    cdef public Py_ssize_t slot, tape_slot
    cdef public long long tape_serial
    cdef public Buffer buffer
    cdef public bint is_part, is_read

    cpdef Buffer force(self)


@cython.locals(value=Value)
cpdef Value pending(ArrayType value_type, Trace trace, Py_ssize_t slot)

@cython.locals(value=Value)
cpdef Value computed(ArrayType value_type, Buffer buffer)


cdef class Holder:
    cdef object __weakref__
    cdef public Value _operand, _value
    cdef public object _earlier, _unread


cdef class Trace(Builder):
    cdef public object mode, watcher
    cdef public tuple cancellers
    cdef public Py_ssize_t limit
    cdef public bint assigns, calls_python, differentiated, is_closed, is_staging, is_stepwise
    cdef list _host_arrays, _results, _waiting
    cdef dict _input_slots
    cdef object _host_bytes, _lock
    cdef Run _run
    cdef bint _is_flushed, _is_running

    @cython.locals(first=Py_ssize_t, index=Py_ssize_t, position=Py_ssize_t, second=Py_ssize_t, slot=Py_ssize_t, value=Value)
    cdef list record(self, Signature signature, list operands)

    @cython.locals(differs=bint, usual=Py_ssize_t, expected=tuple, found=list, index=Py_ssize_t, slot=Py_ssize_t, step=Step)
    cdef tuple _rest_of(self, Signature signature, list operands)

    cdef Value _listed(self, ArrayType value_type, Py_ssize_t slot)

    @cython.locals(value=Value)
    cdef Py_ssize_t _slot_of(self, operand) except? -1

    @cython.locals(buffer=Buffer)
    cpdef input_for(self, Value value)
    cdef _slot_for(self, Buffer buffer)
    cpdef Value value_in(self, Holder variable)
    cpdef store(self, list variables, list values)
    cpdef bint exchange(self, Holder variable, Value old, Value new) except -1
    cpdef Buffer buffer_of(self, Value value)
    cpdef flush(self)
    cdef _flush(self)

    @cython.locals(value=Value, program=Program)
    cdef _start(self)

    @cython.locals(value=Value, buffer=Buffer, index=Py_ssize_t)
    cdef _fill(self, list buffers)


cdef class _Postponed(Trace):
    cdef public object deferred
    cdef Py_ssize_t _splices

    cpdef Buffer buffer_of(self, Value value)


cdef _before_storing(Value value)

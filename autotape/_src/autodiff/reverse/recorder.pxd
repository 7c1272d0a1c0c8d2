cimport cython

from autotape._src.autodiff.diagnostics.clues cimport Clues
from autotape._src.autodiff.reverse.tape_slots cimport TapeSlots
from autotape._src.ir.program cimport Builder, Program
from autotape._src.ir.signatures cimport Signature
from autotape._src.record.state cimport Level
from autotape._src.record.trace cimport Value


cdef class Recorder(Level):
    cdef public Builder builder
    cdef public Clues clues
    cdef public TapeSlots slots
    cdef public dict variables
    cdef public set watched
    cdef object _just_overwritten, _overwritten
    cdef public bint has_python_rule, watch_accessed_variables

    cpdef watch(self, Value value)
    cpdef read_variable(self, variable, Value value)

    @cython.locals(arity=Py_ssize_t, first=Py_ssize_t, second=Py_ssize_t, slots=TapeSlots, first_slot=Py_ssize_t, position=Py_ssize_t, second_slot=Py_ssize_t, slot=Py_ssize_t)
    cpdef record(self, Signature signature, list operands, list results)

    @cython.locals(index=Py_ssize_t)
    cdef bint _tracks_rest(self, list operands) except -1

    cdef Py_ssize_t _or_constant(self, Py_ssize_t found, operand) except? -1
    cpdef record_cut(self, Signature signature, list operands, list results)

    @cython.locals(program=Program, values=list)
    cpdef tuple contents(self)

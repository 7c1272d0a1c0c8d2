cimport cython

from autotape._src.autodiff.reverse.tape_slots cimport TapeSlots
from autotape._src.base.caches cimport WeakMap
from autotape._src.ir.signatures cimport Signature
from autotape._src.record.trace cimport Value


cdef class Clues:
    cdef public WeakMap behind, used_untracked
    cdef public list exported

    @cython.locals(cuts=list)
    cpdef note_unrecorded(self, TapeSlots slots, bint paused, Signature signature, list operands, list results)

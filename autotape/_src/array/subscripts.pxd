cimport cython

from autotape._src.base.caches cimport WeightedCache
from autotape._src.record.dispatch cimport apply_to
from autotape._src.record.state cimport value_of


cdef WeightedCache _subscripts
cdef object _slice_op
cdef tuple _FIRST_AXIS_ENTRY


cdef class _Subscript:
    cdef public list flipped, starts, view_shape, window_shape, windows
    cdef public dict arrays
    cdef public bint is_rearranged
    cdef public object gathered_at
    cdef object _axis
    cdef tuple _attrs, _shape

    cpdef view(self, x)


@cython.locals(known=tuple, parts=list, subscript=_Subscript)
cdef _Subscript _parsed(tuple shape, key)

cdef bint _is_plain_bound(bound) except -1

@cython.locals(shape=tuple, subscript=_Subscript)
cdef _part(x, key)

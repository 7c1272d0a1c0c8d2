cimport cython

from autotape._src.base.collector cimport untrack, untracked_reference


cdef long long _FOLDED, _SCATTERING


cdef class Cache:
    pass


cdef class _Entry:
    cdef public object value
    cdef public Py_ssize_t last_used, weight


cdef class WeightedCache(Cache):
    cdef public Py_ssize_t capacity, weight
    cdef dict _entries
    cdef Py_ssize_t _clock

    @cython.locals(entry=_Entry)
    cpdef get(self, key)


@cython.final
cdef class Shortlist(Cache):
    cdef list _items
    cdef Py_ssize_t _mask

    cdef get(self, long long digest, bint is_second_try)

    @cython.locals(place=Py_ssize_t)
    cdef put(self, long long digest, item)
    cdef Py_ssize_t _place_of(self, long long digest) noexcept


cdef class WeakMap:
    cdef dict _entries
    cdef object _forget

    cpdef get(self, key)
    cpdef put(self, key, value)

cdef class ArrayType:
    cdef object __weakref__
    cdef public tuple shape
    cdef public long long serial
    cdef public bint is_inexact
    cdef public object device, dtype, nbytes, promotes_as, size

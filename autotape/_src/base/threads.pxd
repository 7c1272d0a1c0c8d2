cdef extern from "Python.h":
    void* PyThreadState_Get()
    unsigned long long PyThreadState_GetID(void*)

cdef bint _IS_KNOWN

cpdef unsigned long long thread_number() noexcept

cimport cython

from autotape._src.execute.buffers cimport Buffer, plain_buffer
from autotape._src.execute.casts cimport converted, pack
from autotape._src.execute.evaluator cimport Kernels
from autotape._src.ir.program cimport Step
from autotape._src.ir.types cimport ArrayType


cdef Py_ssize_t _USES_OF_WEIGHTS
cdef type _generic, _ndarray


cdef class DeviceKernels(Kernels):
    cpdef load(self, Buffer buffer)
    cpdef load_scalar(self, scalar, ArrayType value_type)

    @cython.locals(arity=Py_ssize_t, position=Py_ssize_t)
    cpdef run(self, Step step, list slots)
    cpdef Buffer store(self, result)


cdef class HostKernels(DeviceKernels):
    cpdef load(self, Buffer buffer)

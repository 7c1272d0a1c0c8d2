from autotape._src.execute.buffers cimport Buffer
from autotape._src.execute.evaluator cimport Kernels
from autotape._src.execute.kernels cimport HostKernels
from autotape._src.ir.program cimport Step


cdef class WritingKernels(HostKernels):
    cdef set _overwritten, _spent, _writes
    cdef object _begun

    cpdef Kernels for_run(self, bint is_aside)
    cpdef Buffer store(self, result)
    cpdef run(self, Step step, list slots)

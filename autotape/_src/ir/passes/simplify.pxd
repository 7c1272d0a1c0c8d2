cimport cython

from autotape._src.base.collector cimport untrack
from autotape._src.ir.dataflow cimport upstream, writes_any
from autotape._src.ir.program cimport Builder, Program, Step


@cython.locals(builder=Builder, moved=list, step=Step)
cpdef Program rewritten(Program program, replace)

@cython.locals(first=Step, key=tuple, position=Py_ssize_t)
cdef _earlier_results(dict seen, Step step, list moved)

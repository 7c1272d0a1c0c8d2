cimport cython

from autotape._src.base.caches cimport Shortlist, WeightedCache
from autotape._src.base.collector cimport untrack
from autotape._src.ir.signatures cimport Signature
from autotape._src.record.state cimport State
from autotape._src.record.trace cimport Value
from autotape._src.staging.closure cimport Closure


cdef int _ABSENT, _APPLIED, _MASKED, _PLAIN
cdef long long _DIGEST_MASK
cdef Shortlist _shortlist
cdef WeightedCache _staged_rules


@cython.final
cdef class Vector:
    cdef public Value mask, value
    cdef public bint applied


cdef class _StagedRule:
    cdef public Closure closure
    cdef public tuple key
    cdef public list layout


@cython.locals(digest=cython.longlong, staged=_StagedRule, vector=Vector)
cpdef list run_rule(State state, rule, Signature signature, detail, list primals, list vectors)

cdef _form_of_vector(Vector vector)

@cython.locals(key=tuple, position=Py_ssize_t)
cdef bint _is_for(_StagedRule staged, rule, Signature signature, detail, list vectors) except -1

cpdef bint may_stage_rules(State state) except -1

@cython.locals(vector=Vector, form=int, index=Py_ssize_t, position=Py_ssize_t)
cdef list _unpacked(list outputs, list layout)

cimport cython

from autotape._src.base.caches cimport Shortlist
from autotape._src.base.threads cimport thread_number
from autotape._src.ir.program cimport Program, Step
from autotape._src.ir.signatures cimport Signature
from autotape._src.ir.types cimport ArrayType
from autotape._src.record.trace cimport Holder, Trace, Value, computed


cdef long long _DIGEST_MASK
cdef object _jax_precision, _process_dtype


cdef class Level:
    cdef object __weakref__
    cdef public object owner
    cdef public Py_ssize_t pauses

    cpdef record(self, Signature signature, list operands, list results)
    cpdef record_cut(self, Signature signature, list operands, list results)
    cpdef read_variable(self, variable, Value value)
    cpdef assigning(self, variable)


@cython.final
cdef class State:
    cdef public Trace trace
    cdef public tuple cancellers, levels
    cdef public object inspector, mode, retyping, scope, snapshots
    cdef Shortlist _signatures
    cdef tuple _settings
    cdef object _default_mode, _known_dtype, _known_precision, _numerics

    @cython.locals(digest=cython.longlong, signature=Signature)
    cpdef list apply(self, op, list operands, tuple attrs=*)

    cdef bint _is_outdated(self, bint minds_precision) except -1
    cpdef numerics(self)

    cpdef list emit(self, Signature signature, list operands)

    @cython.locals(first=Value)
    cpdef list append(self, Signature signature, list operands)

    @cython.locals(level=Level)
    cpdef tell(self, Signature signature, list operands, list results)

    cpdef Value renamed(self, Value value, bint shares=*)
    cpdef Value alias(self, Value value, bint differentiable=*, bint shares=*)

    @cython.locals(step=Step, signature=Signature, each=Py_ssize_t, position=Py_ssize_t, slots=list, results=list)
    cpdef list replay(self, Program program, arguments)

    cpdef flush(self)

    @cython.locals(level=Level)
    cpdef Value read(self, Holder handle)

    cpdef Value peek(self, Holder variable)

    @cython.locals(level=Level)
    cpdef Value assignment(self, Holder variable, Value old, Value new)

    cpdef assign(self, list variables, list values)

    @cython.locals(level=Level, old=Value, signature=Signature, operands=list)
    cpdef update(self, Holder variable, op, Value operand)

    @cython.locals(level=Level)
    cpdef bint is_observed(self) except -1

    cpdef call_seen_by(self, tuple levels, function, tuple arguments)


@cython.locals(value=Value)
cdef _type_of(operand)

@cython.locals(value=Value)
cdef long long _digest_of(operand) except? -2

@cython.locals(key=tuple, position=Py_ssize_t)
cdef bint _is_for(Signature signature, op, tuple attrs, list operands) except -1

cdef Signature _unscoped(tuple key)
cdef Signature _signature_on(op, ArrayType value_type, int count)

cdef State _latest_state
cdef unsigned long long _latest_thread

@cython.locals(state=State, thread=cython.ulonglong)
cpdef State current_state()


cdef class _Local:
    pass


cpdef Value value_of(Holder handle)

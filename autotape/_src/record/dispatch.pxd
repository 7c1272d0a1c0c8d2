cimport cython

from autotape._src.base.collector cimport untrack
from autotape._src.record.state cimport State, current_state
from autotape._src.record.trace cimport Holder, Value


cdef object _add, _divide, _matmul, _multiply, _negative, _subtract
cdef type _tensor_class


@cython.locals(tensor=Holder)
cpdef new_tensor(Value value)

@cython.locals(are_plain=bint, index=Py_ssize_t)
cdef list _as_operands(State state, op, list operands)

cpdef list as_operands(State state, op, tuple arguments)

@cython.locals(state=State)
cpdef apply_to(op, list arguments, tuple attrs)

cdef _operator(op, left, right)
cdef _product(left, right, other)
cdef bint _is_operand(given) except -1


cdef class Operators(Holder):
    pass

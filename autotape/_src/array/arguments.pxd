cpdef as_int(value, op, role)
cpdef bint is_sequence(values) except -1
cpdef tuple as_ints(values, op, role)
cpdef as_axis(axis, Py_ssize_t ndim, op)
cpdef tuple ordered_axes(axes, Py_ssize_t ndim, op)
cpdef tuple as_axes(axes, Py_ssize_t ndim, op)
cpdef tuple as_shape(shape, op)

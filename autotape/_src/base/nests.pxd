cimport cython


cdef class Node:
    cdef public list children
    cdef public object keys, rebuild, structure


cdef set _leaf_classes


cpdef Node opened(node)


cdef class Tree:
    cdef public Node node
    cdef public list branches

    @cython.locals(branch=Tree)
    cdef _filled(self, leaves)


@cython.locals(branches=list, children=list, node=Node)
cdef Tree _tree_of(nest, list found, is_leaf, int depth)

@cython.locals(counterparts=list, index=Py_ssize_t, parent=Node)
cdef _match(nest, other, list found, op, roles)

cpdef list leaves(nest)

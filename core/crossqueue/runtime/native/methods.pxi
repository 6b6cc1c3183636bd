# `parallel_for` and `single_task`, as vectorcall methods. Cython's own `**keywords` would cost each
# launch a dict, and would not let a kernel have a parameter named `size` or `kernel`.

cdef extern from "Python.h":
    ctypedef PyObject *(*PyCFunction)(PyObject *, PyObject *)
    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject *, PyMethodDef *)
    void PyType_Modified(PyTypeObject *)


cdef object call_parallel_for(QueueBase queue, PyObject **given, Py_ssize_t count, PyObject *names):
    if names != NULL or count < 2:
        return launch_by_name(queue, ("size", "kernel"), given, count, names)
    size = <object>given[0]
    if size is None:
        axes_of(size)
    return queue.launch(size, <object>given[1], tuple_of(given, 2, count), None, None)


cdef object call_single_task(QueueBase queue, PyObject **given, Py_ssize_t count, PyObject *names):
    if names != NULL or count < 1:
        return launch_by_name(queue, ("kernel",), given, count, names)
    return queue.launch(None, <object>given[0], tuple_of(given, 1, count), None, None)


cdef inline tuple tuple_of(PyObject **given, Py_ssize_t start, Py_ssize_t end):
    cdef Py_ssize_t index
    made = PyTuple_New(max(end - start, 0))
    for index in range(start, end):
        Py_INCREF(<object>given[index])
        PyTuple_SET_ITEM(made, index - start, <object>given[index])
    return <tuple>made


cdef launch_by_name(QueueBase queue, tuple own, PyObject **given, Py_ssize_t count, PyObject *names):
    """`own` names the method's first parameters."""
    cdef Py_ssize_t first = len(own), index, others
    cdef tuple spelt = _NOTHING if names == NULL else <tuple>names
    if count < first:
        return launch_with_own_named(queue, own, given, count, spelt)
    size, kernel, depends_on = None, <object>given[first - 1], None
    if first == 2:
        size = <object>given[0]
        if size is None:
            axes_of(size)
    others = len(spelt)
    for index in range(len(spelt)):
        if <str>spelt[index] == "depends_on":
            depends_on = <object>given[count + index]
            others -= 1
    if others == 0:
        return queue.launch(size, kernel, tuple_of(given, first, count), None, depends_on)
    if not isinstance(kernel, _kernel_class):
        if (stand_in := rehearsal()) is not None:
            return stand_in.other(queue)
        keywords = dict(zip(spelt, tuple_of(given, count, count + len(spelt))))
        keywords.pop("depends_on", None)
        return queue._launch_other(
            size, kernel, tuple_of(given, first, count), keywords, depends_on)
    cdef Binding binding = binding_of(queue, size, kernel, count - first, spelt)
    cdef tuple arguments = binding.arranged(given + first, count - first)
    return queue.launch(size, kernel, arguments, binding, depends_on)


cdef launch_with_own_named(QueueBase queue, tuple own, PyObject **given, Py_ssize_t count, tuple names):
    """The keywords `size` and `kernel` are the launch's only where it lacks those."""
    keywords = dict(zip(names, tuple_of(given, count, count + len(names))))
    row = tuple_of(given, 0, count)
    for name in own[count:]:
        if name not in keywords:
            raise ArgumentError(
                f"a launch takes {', '.join(own)} and the kernel's arguments, but {name} is missing")
        row += (keywords.pop(name),)
    row += tuple(keywords.values())
    names = tuple(keywords)
    return launch_by_name(queue, own, PySequence_Fast_ITEMS(row), len(own), <PyObject *>names)


cdef PyMethodDef[2] _methods


cdef int add_method(PyMethodDef *method, const char *name, void *function, const char *doc) except -1:
    method.ml_name, method.ml_meth, method.ml_doc = name, <PyCFunction>function, doc
    method.ml_flags = METH_FASTCALL | METH_KEYWORDS
    cdef PyTypeObject *cls = <PyTypeObject *>QueueBase
    (<dict>cls.tp_dict)[name.decode()] = PyDescr_NewMethod(cls, method)
    PyType_Modified(cls)
    return 0


add_method(&_methods[0], "parallel_for", <void *>call_parallel_for, b"""\
parallel_for($self, size, kernel, *args, depends_on=None, **keywords)
--

Run a kernel once for each item of a range, and give the command's event.

`size` is an int, a `range`, a tuple of up to eight of them, an `NDRange` or a `TileRange`.

>>> event = q.parallel_for(1000, saxpy, 2.0, x, y)  # doctest: +SKIP
>>> event = q.parallel_for(range(1, n - 1), diffuse, new, old, rate=0.1)  # doctest: +SKIP
""")
add_method(&_methods[1], "single_task", <void *>call_single_task, b"""\
single_task($self, kernel, *args, depends_on=None, **keywords)
--

Run a kernel that has no index parameter, once, and give the command's event.

>>> event = q.single_task(divide, total, count)  # doctest: +SKIP
""")

# cython: language_level=3, auto_pickle=False, cdivision=True, boundscheck=False, annotation_typing=False
"""The launch path, and the records that it shares with the scheduler.

The GIL is the only lock on those records. So each function that updates them does so without
running Python code, which also keeps Ctrl-C from landing halfway through.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport (
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.weakref cimport PyWeakref_NewRef
from libc.signal cimport SIGINT
from libc.stdint cimport (
    UINTPTR_MAX,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
    uintptr_t,
)
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset
from posix.signal cimport sigaction, sigaction_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, nanosleep, timespec

import _signal
import functools
import operator
import os
import sys
import threading
from collections import deque

import numpy as np

from crossqueue.compiler.compiled import MISSING
from crossqueue.dtypes import ML_NAMES, NAMES, as_array_dtype, as_dtype
from crossqueue.errors import ArgumentError, ArgumentOverflowError, one_of_type
from crossqueue.language.composites import dataclass_fields, numbers_of
from crossqueue.language.kernel import Launchable
from crossqueue.language.tiles import TileRange
from crossqueue.language.launching import (
    MAX_RESULT_LENGTH, MAX_RESULTS, OPERATIONS, SEARCHES, NDRange, Reduction, axes_of, held_number,
    identity_slots)
from crossqueue.plugin.drivers import Launch, Location, Parameter, QueueDriver

cnp.import_array()

cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()
    int Py_IsInitialized() nogil

cdef extern from "sched.h":
    int sched_yield() nogil

include "native/interrupts.pxi"
include "native/calls.pxi"
include "native/reports.pxi"
include "native/submissions.pxi"
include "native/timeline.pxi"
include "native/ordering.pxi"
include "native/memory.pxi"
include "native/uses.pxi"
include "native/views.pxi"
include "native/pool.pxi"
include "native/dlpack.pxi"
include "native/producers.pxi"
include "native/keywords.pxi"
include "native/arguments.pxi"
include "native/sizes.pxi"
include "native/preconditions.pxi"
include "native/launch.pxi"
include "native/strided.pxi"
include "native/queue.pxi"
include "native/methods.pxi"
include "native/deferral.pxi"
include "native/formulas.pxi"
include "native/batch.pxi"

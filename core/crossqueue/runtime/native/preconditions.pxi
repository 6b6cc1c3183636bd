# The test of what a kernel's code assumes of a launch's slots (see `compiler.compiled.Step`).

cdef extern from *:
    bint __builtin_add_overflow(int64_t, int64_t, int64_t *) nogil
    bint __builtin_mul_overflow(int64_t, int64_t, int64_t *) nogil

cdef enum:
    MAX_STEPS = 512

cdef enum StepOp:
    STEP_CONSTANT
    STEP_SIGNED
    STEP_UNSIGNED
    STEP_ADD
    STEP_MUL
    STEP_MIN
    STEP_MAX
    STEP_FLOORDIV
    STEP_REQUIRE

cdef tuple _STEP_OPS = (
    "constant", "signed", "unsigned", "add", "mul", "min", "max", "floordiv", "require")


@cython.final
cdef class Preconditions:
    """Most launches have the last one's shapes, so the answer is kept with the slots behind it."""

    cdef object steps, inputs       # arrays of int64: each step's three, and each slot with its value
    cdef int64_t *step_words
    cdef int64_t *input_words
    cdef int step_count, input_count
    cdef bint is_known, answer

    def __init__(self, tuple steps):
        assert len(steps) <= MAX_STEPS
        read = {left for op, left, _ in steps if op in ("signed", "unsigned")}
        self.steps = np.array([(_STEP_OPS.index(op), a, b) for op, a, b in steps], np.int64)
        self.inputs = np.array([(slot, 0) for slot in read], np.int64)
        self.step_words = <int64_t *>cnp.PyArray_DATA(self.steps)
        self.input_words = <int64_t *>cnp.PyArray_DATA(self.inputs)
        self.step_count, self.input_count = len(steps), len(read)

    cdef inline bint hold(self, uint64_t *slots) noexcept:
        cdef int64_t *entry = self.input_words
        cdef int64_t changed = not self.is_known
        for _ in range(self.input_count):
            changed |= entry[1] ^ <int64_t>slots[entry[0]]
            entry[1] = <int64_t>slots[entry[0]]
            entry += 2
        if changed:
            self.answer, self.is_known = self.evaluate(slots), True
        return self.answer

    cdef bint evaluate(self, uint64_t *slots) noexcept:
        cdef int64_t results[MAX_STEPS]
        cdef int64_t op, left, right
        cdef int step
        for step in range(self.step_count):
            op = self.step_words[3 * step]
            left, right = self.step_words[3 * step + 1], self.step_words[3 * step + 2]
            if op == STEP_CONSTANT:
                results[step] = left
            elif op == STEP_SIGNED:
                results[step] = <int64_t>(slots[left] << (64 - right)) >> (64 - right)
            elif op == STEP_UNSIGNED:
                results[step] = <int64_t>(slots[left] << (64 - right) >> (64 - right))
                if results[step] < 0:
                    return False
            elif op == STEP_REQUIRE:
                if results[left] < 0:
                    return False
            elif not apply_step(op, results[left], results[right], &results[step]):
                return False
        return True


@cython.cdivision(True)
cdef inline bint apply_step(int64_t op, int64_t left, int64_t right, int64_t *result) noexcept:
    if op == STEP_ADD:
        return not __builtin_add_overflow(left, right, result)
    if op == STEP_MUL:
        return not __builtin_mul_overflow(left, right, result)
    if op != STEP_FLOORDIV:
        result[0] = min(left, right) if op == STEP_MIN else max(left, right)
    elif right > 0:
        result[0] = left // right - (left % right < 0)
    return op != STEP_FLOORDIV or right > 0

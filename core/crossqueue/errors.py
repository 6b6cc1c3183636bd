"""Every error that crossqueue raises. Each is also the builtin that Python code would catch."""

import numpy as np


class Error(Exception):
    """The base of all of crossqueue's errors.

    >>> issubclass(ArgumentError, Error)
    True
    """


class SelectorError(Error, ValueError):
    """A device selector is mistyped, or matches no device."""


class BackendUnavailableError(Error, RuntimeError):
    """A backend's plugin, driver or device is missing or broken."""


class BackendMismatchError(Error, ValueError):
    """An object of one backend was given where another backend's was needed."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong type or value."""


class ArgumentOverflowError(ArgumentError, OverflowError):
    """A Python integer does not fit the type that it is used as. NumPy raises OverflowError."""


class ArgumentIndexError(ArgumentError, IndexError):
    """An index does not fit the array. NumPy raises IndexError."""


class AxisError(np.exceptions.AxisError, ArgumentError):
    """An array has no such axis."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


class UnsupportedError(Error, NotImplementedError):
    """The device or backend lacks what was asked for."""


class CompileError(Error, TypeError):
    """A kernel or a native program does not compile."""


class KernelError(Error, RuntimeError):
    """An assertion or a check failed while a kernel ran."""


class KernelIndexError(KernelError, IndexError):
    """An index was out of bounds while a kernel ran. NumPy raises IndexError."""


class DependencyError(Error, RuntimeError):
    """A command was skipped because one before it failed, or a wait could never end."""


class GradientError(Error, RuntimeError):
    """A gradient cannot be had, or would be wrong."""


class DriverError(Error, RuntimeError):
    """A call into a vendor's driver failed.

    `name` and `code` are the vendor's, for the status that `call` returned. `detail` adds to them.
    `fatal` says that the device faulted, so that its context can run nothing more.

    >>> str(DriverError("cuInit", "CUDA_ERROR_UNKNOWN", 999))
    'cuInit failed with CUDA_ERROR_UNKNOWN (999)'
    """

    def __init__(
        self, call: str, name: str, code: int, detail: str = "", fatal: bool = False
    ) -> None:
        super().__init__(call, name, code, detail, fatal)
        self.call = call
        self.name = name
        self.code = code
        self.detail = detail
        self.fatal = fatal

    def __str__(self) -> str:
        text = f"{self.call} failed with {self.name} ({self.code})"
        if self.detail:
            text += f": {self.detail}"
        if self.fatal:
            text += ". The device faulted and its context is lost for good: restart the process"
        return text


class OutOfMemoryError(Error, MemoryError):
    """An allocation does not fit the device."""


def one(noun: str) -> str:
    """Put "a" or "an" before a noun, for a message."""
    return f"{'an' if noun.lower().startswith((*'aeio8', 'nd')) else 'a'} {noun}"


def one_of_type(value: object) -> str:
    return one(type(value).__name__)

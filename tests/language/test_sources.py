"""A kernel runs wherever it was typed, and wherever it is sent."""

import importlib.util
import os
import pickle
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest

import crossqueue as xq

KERNEL = """\
@xq.kernel
def triple(i, x):
    x[i] = 3 * i

"""
SESSION = f"""\
import numpy as np, crossqueue as xq
{KERNEL}x = np.zeros(3, "int32")
_ = xq.Queue("debug").parallel_for(3, triple, x).wait()
print("result", x)
"""


def launched(kernel, device="debug"):
    x = np.zeros(3, np.int32)
    xq.Queue(device).parallel_for(3, kernel, x).wait()
    return x.tolist()


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=100, **options
    )
    return done.stdout + done.stderr


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_python_dash_c():
    assert python("-c", SESSION) == "result [0 3 6]\n"


@pytest.mark.timeout(100)
@pytest.mark.parametrize(
    "body", ["    x[i] = 3 * i\n", "    x[i] += i\n" * 3, "#\n    x[i] = 3 * i\n"]
)
def test_the_interactive_prompt(tmp_path, body):
    typed = SESSION.replace("    x[i] = 3 * i\n", body).replace("result", 'res" + "ult')
    primary, secondary = os.openpty()
    try:
        environment = os.environ | {"TERM": "dumb", "HOME": str(tmp_path)}
        process = subprocess.Popen(
            [sys.executable, "-q"],
            stdin=secondary,
            stdout=secondary,
            stderr=secondary,
            env=environment,
        )
        with process:
            try:
                for line in typed.splitlines(keepends=True):
                    seen = b""
                    while not seen.endswith((b">>> ", b"... ")):
                        seen += os.read(primary, 4096)
                    os.write(primary, line.encode())
                while b"result" not in seen and b"Error" not in seen:
                    seen += os.read(primary, 4096)
                while not seen.endswith(b">>> "):
                    seen += os.read(primary, 4096)
            finally:
                process.kill()
    finally:
        os.close(primary)
        os.close(secondary)
    assert b"result [0 3 6]" in seen


def test_a_notebook_whose_cell_is_edited_and_run_again(tmp_path):
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for factor in "35":
    shell.run_cell({SESSION!r}.replace("3 * i", factor + " * i"))
"""
    output = python("-c", script, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    assert output == "result [0 3 6]\nresult [ 0  5 10]\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_exec_with_each_text_its_own(line_end):
    for factor in (3, 5):
        text, namespace = KERNEL.replace("3", str(factor)).replace("\n", line_end), {"xq": xq}
        exec(text, namespace)
        assert launched(namespace["triple"]) == [0, factor, 2 * factor]


def test_exec_tells_apart_texts_that_differ_only_in_an_indent():
    text = "def count(i, x):\n for n in range(3):\n  if n == i:\n   x[i] += 1\n  x[i] += 10\n"
    deeper = text.replace("x[i] += 10", " x[i] += 10")
    for source, expected in ((text, 31), (deeper, 11)):
        namespace = {}
        exec(source, namespace)
        assert launched(xq.kernel(namespace["count"])) == [expected] * 3


__offset, _Model__offset = 100, 200


class _Model:
    def __init__(self):
        self.__gain = 4

    def kernel(self):
        @xq.kernel
        def scale(i, __x):
            __own = i * self.__gain
            __x[i] = __own + __offset

        return scale


@pytest.mark.parametrize("selector", ["host", "debug"])
def test_private_names_in_a_class_are_mangled_as_python_does(selector):
    kernel = _Model().kernel()
    assert launched(kernel, selector) == [200, 204, 208]
    assert launched(pickle.loads(pickle.dumps(kernel)), selector) == [200, 204, 208]


def test_a_script_that_is_piped_in_has_no_source_and_gets_the_remedy():
    output = python("-", input=SESSION)
    assert "CompileError" in output and "define it in a file or a notebook cell" in output


def test_a_file_that_is_edited_after_its_import_does_not_change_the_kernel(tmp_path):
    path = tmp_path / "edited.py"
    inner = textwrap.indent(KERNEL, "    ")
    path.write_text(f"import crossqueue as xq\n{KERNEL}def make():\n{inner}    return triple\n")
    module = load(path)
    path.write_text("# An edit.\n" + path.read_text().replace("3 * i", "70 * i"))
    assert launched(module.triple) == launched(module.make()) == [0, 3, 6]
    assert launched(load(path).triple) == [0, 70, 140]


def test_a_file_that_is_edited_before_crossqueue_is_imported_is_refused(tmp_path):
    inner = textwrap.indent(KERNEL, "    ")
    text = f"def make():\n    import crossqueue as xq\n{inner}    return triple\n"
    (tmp_path / "lazy.py").write_text(text)
    script = f"""if True:
        import pathlib, lazy, numpy as np
        pathlib.Path("lazy.py").write_text({text.replace("3 * i", "70 * i")!r})
        import crossqueue as xq
        xq.Queue("debug").parallel_for(3, lazy.make(), np.zeros(3))
    """
    assert "has changed since Python read it" in python("-c", script, cwd=tmp_path)


@pytest.mark.parametrize("heading", ["# coding: latin-1\n# caf\xe9\n", "\f\n\f\nother = 1\n"])
def test_a_zipped_module(tmp_path, heading):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", (heading + SESSION).encode("latin-1"))
    assert python(tmp_path / "app.zip") == "result [0 3 6]\n"


@pytest.mark.parametrize(
    ("encoding", "heading"), [("utf-8-sig", ""), ("latin-1", "# coding: latin-1\n")]
)
def test_files_as_editors_leave_them(tmp_path, encoding, heading):
    path = tmp_path / "été.py"
    text = f'''{heading}import crossqueue as xq
class Holder:
\t@staticmethod
\t@xq.kernel
\tdef triple(i,
x):
\t\t"""Trois fois, déjà.

Not indented."""
# Nor this.
\t\tx[i] = (3 *
i); pass
\x0c
triple = Holder.triple'''
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert launched(load(path).triple) == [0, 3, 6]


def test_two_lambdas_on_one_line():
    first, second = xq.func(lambda v: v + 1), xq.func(lambda v: v * 10)
    add = xq.kernel(lambda i, x: xq.atomic_add(x, i, second(first(i))))
    assert launched(add) == [10, 20, 30]


def test_what_cannot_be_a_kernel():
    async def later(i):
        pass

    with pytest.raises(xq.ArgumentError, match="takes a function made with def"):
        xq.kernel(print)
    with pytest.raises(xq.CompileError, match="async"):
        xq.Queue("debug").parallel_for(1, xq.kernel(later))
    with pytest.raises(xq.ArgumentError, match="parallel_for"):
        xq.kernel(lambda i: None)(0)
    with pytest.raises(xq.UnsupportedError, match="only inside a kernel"):
        xq.barrier()


OFFSET = 7


@xq.func
def shifted(value, by=1):
    return np.int32(value + OFFSET + by)


def test_a_pickled_kernel_runs_in_a_process_that_lacks_its_module(tmp_path):
    factor = 2

    @xq.kernel
    def remote(i, x, count: xq.Const = 2):
        own = xq.private_array(count, np.int32)
        own[1] = shifted(i) * factor
        x[i] = own[1] + (xq.random.uniform(0, i) < 0) + (not xq.target.host)

    assert launched(remote) == [16, 18, 20]
    (tmp_path / "kernel").write_bytes(pickle.dumps(remote))
    script = """
import pickle, numpy as np, crossqueue as xq
x = np.zeros(3, "int32")
xq.Queue("debug").parallel_for(3, pickle.load(open("kernel", "rb")), x, 3).wait()
print(x)
"""
    assert python("-c", script, cwd=tmp_path) == "[16 18 20]\n"

"""Compiles in a process that is interrupted, forks, or has few files to spare."""

import signal
import sys
import textwrap

import pytest
from helpers.support import output_of, run_script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")

# The signal comes once the compiler has worked for a while, however busy the machine is.
SLOW_WORK = '''
    import os, signal, threading, time
    from helpers.nvvm_ir import storing
    from cupria.core import Linker, LinkerOptions, Program, ProgramOptions

    options = ProgramOptions(arch="sm_80", no_cache=True)
    def source(terms):
        lines = "".join(f"a = sinf(a) * {i} + x[{i}];" for i in range(terms))
        return 'extern "C" __global__ void k(float *x) { float a = 0;' + lines + "*x = a; }"

    def is_interrupted(work):
        """True if `work` raises KeyboardInterrupt. The process fails if it returns."""
        def interrupt(start=time.process_time()):
            while time.process_time() < start + 0.05:
                time.sleep(0.005)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            work()
        except KeyboardInterrupt:
            return True
        os._exit(3)
'''


def after_slow_work(script):
    return textwrap.dedent(SLOW_WORK) + textwrap.dedent(script)


def test_an_interrupted_program_compiles_again():
    script = """
        program = Program(source(30), "c++", options)
        print(is_interrupted(lambda: program.compile("cubin")), int(program.handle))
        print(program.compile("cubin").list_kernels()[0].name)
    """
    assert output_of(after_slow_work(script)).split() == ["True", "0", "k"]


def test_an_interrupted_compile_of_ir_is_repeated():
    script = """
        steps = "".join(f"%v{i + 1} = fdiv float %value, %v{i}\\n" for i in range(40000))
        ir = storing(f"%v0 = fadd float %value, 1.0\\n{steps}%result = fadd float %v40000, 1.0")
        program = Program(ir, "nvvm", ProgramOptions(arch="sm_80"))
        print(is_interrupted(lambda: program.compile("ptx")), program.handle)
        print(program.compile("ptx").list_kernels()[0].name)
    """
    assert output_of(after_slow_work(script)).split() == ["True", "0", "k"]


def test_an_interrupted_link_goes_on_and_can_be_closed():
    script = """
        code = Program(source(50), "c++", options).compile("ltoir")
        settings = LinkerOptions(arch="sm_80", link_time_optimization=True, lineinfo=True, no_cache=True)
        linker, closing = Linker(code, options=settings), Linker(code, options=settings)
        print(is_interrupted(lambda: linker.link("cubin")), linker.link("cubin").list_kernels()[0].name)
        print(is_interrupted(lambda: closing.link("cubin")), closing.close())
    """
    assert output_of(after_slow_work(script)).split() == ["True", "k", "True", "None"]


def test_a_process_ends_well_while_its_interrupted_assembler_runs():
    script = """
        ptx = Program(source(60), "c++", options).compile("ptx").code
        print(is_interrupted(lambda: Program(ptx, "ptx", options)))
    """
    assert output_of(after_slow_work(script)) == "True"


def test_an_unhandled_interrupt_ends_a_compile_that_would_take_minutes():
    script = """
        program = Program(source(20_000), "c++", options)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        program.compile("cubin")
    """
    result = run_script(after_slow_work(script))
    assert (result.returncode, result.stderr.split()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_a_forked_child_leaves_the_parents_debug_source(tmp_path):
    script = """
        import os, sys
        from cupria.core import Program, ProgramOptions
        program = Program("__global__ void k() {}", "c++", ProgramOptions(arch="sm_80", lineinfo=True))
        if os.fork() == 0:
            program.close()
            sys.exit()
        os.wait()
        print(len(os.listdir(sys.argv[1])), program.close(), len(os.listdir(sys.argv[1])))
    """
    assert output_of(script, tmp_path, TMPDIR=str(tmp_path)) == "1 None 0"


def test_programs_with_a_debug_source_keep_no_file_open(tmp_path):
    script = """
        import os, resource, sys
        from cupria.core import Program, ProgramOptions
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        programs = [Program("", "c++", ProgramOptions(arch="sm_80", lineinfo=True)) for _ in range(100)]
        print(len(os.listdir(sys.argv[1])))
    """
    assert output_of(script, tmp_path, TMPDIR=str(tmp_path)) == "100"


@pytest.mark.gpu
@pytest.mark.parametrize("choice", ["gpu", "auto"])
def test_a_child_forked_after_a_compile_gets_the_gpu_or_is_told_to_spawn(choice):
    script = """
        import os, warnings
        from cupria import testing
        from cupria.core import CUDAError, Program, ProgramOptions
        warnings.simplefilter("ignore", DeprecationWarning)
        Program("__global__ void k() {}", "c++", ProgramOptions(arch="sm_80")).compile("cubin")
        if os.fork() == 0:
            try:
                print(testing.backend(), flush=True)
            except CUDAError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    answer = output_of(script, CUPRIA_DEVICE=choice)
    assert answer == "gpu" or "spawn" in answer

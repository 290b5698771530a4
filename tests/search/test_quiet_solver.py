"""HiGHS's debugging line stays out of a caller's output, and everything else stays in."""

import ctypes
import math
import threading

import numpy as np

from axiscope.search.integer_program import Goal, IntegerProgram
from axiscope.search.quiet import quiet_solver

C = ctypes.CDLL(None)


def solve_a_badly_scaled_problem(solve):
    random, program = np.random.default_rng(33), IntegerProgram()
    variables = [program.variable(is_whole=number < 5) for number in range(8)]
    for row in random.integers(1, 10, (3, 8)) * 10.0 ** random.integers(-3, 6, (3, 8)):
        program.require(list(zip(variables, -row, strict=True)), high=-0.6 * row.sum())
    solve(program, random.integers(1, 10, 8).astype(float), np.ones(8), Goal(10, 1e9, 0, math.inf))
    C.fflush(None)


def test_the_line_that_highs_prints_is_dropped(capfd):
    solve_a_badly_scaled_problem(IntegerProgram.solve.__wrapped__)
    assert "HighsMipSolverData" in capfd.readouterr().out, "If HiGHS has been mended, delete `quiet_solver`."
    solve_a_badly_scaled_problem(IntegerProgram.solve)
    assert capfd.readouterr().out == ""


def test_what_other_threads_print_meanwhile_arrives(capfd):
    def chatter():
        C.puts(b"from C")
        solve_a_badly_scaled_problem(IntegerProgram.solve)
        print("from Python", flush=True)

    with quiet_solver():
        (thread := threading.Thread(target=chatter)).start()
        thread.join()
        solve_a_badly_scaled_problem(IntegerProgram.solve.__wrapped__)
    C.puts(b"afterwards")
    C.fflush(None)
    assert sorted(capfd.readouterr().out.splitlines()) == ["afterwards", "from C", "from Python"]

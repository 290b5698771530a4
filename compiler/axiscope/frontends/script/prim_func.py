from axiscope.errors import AxiscopeError

KNOWN_CALLS = ()


def read_prim_func(*arguments):
    raise AxiscopeError("Loop nests are not supported yet.")

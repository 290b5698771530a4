"""What the tests' workers do. A spawned one must be able to import it, which it cannot a test module."""


def report_and_call(task, report):
    report("started", 1)
    return task()


def prepare():
    return report_and_call

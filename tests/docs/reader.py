"""Follows the examples of one page in order, as a reader would in one folder, one shell and one Python session."""

import re
import shlex
import shutil
import subprocess
import sys

import axiscope

ADDRESS = re.compile(r"(?:http://)?(?:127\.0\.0\.1|localhost):8000")
# `axiscope serve` never ends, and has tests of its own.
COMMAND = re.compile(r"(?:^|[|;&(]|\b(?:do|until|while))\s*(?:\w+=\S+ |\.venv/bin/)*(?:axiscope (?!serve)|curl )", re.M)
# A shell block can start nothing else, so one that lacks its mark fails and installs nothing.
TOOLS = ("cat", "cmp", "cut", "diff", "grep", "head", "jq", "ls", "mkdir", "printf", "sleep", "tail", "wc")
SECONDS = 120


def is_example(block):
    return block.language == "python" or (block.language in ("sh", "bash") and bool(COMMAND.search(block.code)))


class Reader:
    """It works in the current folder. `find_server` gives the URL that stands in for the manual's port 8000."""

    def __init__(self, page, tools, find_server):
        self._page, self._tools, self._find_server = page, tools, find_server
        self._names = {}
        tools.mkdir()
        (tools / "variables").touch()
        for name in TOOLS:
            if path := shutil.which(name):
                (tools / name).symlink_to(path)
        refusal = """[ "$1" = serve ] && { echo 'Mark this block "not run".' >&2; exit 1; }"""
        self._add_tool("axiscope", f'{refusal}\nexec {shlex.quote(sys.executable)} -m axiscope_cli "$@"')

    def follow(self, block):
        code = block.code
        if ADDRESS.search(code) or re.search(r"\bcurl ", code):
            code = self._aimed_at_the_server(code)
        if block.language != "python":
            self._run_shell(code.replace(".venv/bin/axiscope", "axiscope"), block.line)
        elif code.startswith("@"):  # TVMScript, which is read and never executed
            assert axiscope.plan({"program": {"source": code}}).check().to_json()["matches"]
        else:
            exec(compile("\n" * block.line + code, self._page, "exec"), self._names)

    def _add_tool(self, name, script):
        (self._tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._tools / name).chmod(0o755)

    def _aimed_at_the_server(self, code):
        """Whatever host a block names, curl connects only to our server. An error status fails the block."""
        url = self._find_server()
        options = f"--noproxy '*' --connect-to ::{url.removeprefix('http://')} --show-error --fail-with-body"
        log = shlex.quote(str(self._tools / "failures"))
        self._add_tool("curl", f'{shutil.which("curl")} -q {options} "$@" || {{ echo "curl $*" >> {log}; exit 1; }}')
        return ADDRESS.sub(url, code)

    def _run_shell(self, code, line):
        tools = shlex.quote(str(self._tools))
        remember = f"{{ export -p; declare -f; }} > {tools}/variables"
        script = f". {tools}/variables\nPATH={tools}\nset -aeo pipefail\n{code}\n{remember}"
        done = subprocess.run(
            ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=SECONDS
        )
        failures = self._tools / "failures"  # the shell passes over one inside a condition or an argument
        failed = failures.read_text() if failures.exists() else ""
        report = f"{self._page.name}:{line}\n{code}\n{done.stdout[-1000:]}\n{done.stderr[-2000:]}\n{failed}"
        assert done.returncode == 0 and not failed, report

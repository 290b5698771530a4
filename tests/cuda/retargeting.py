"""Makes the optimised LLVM IR of a CUDA kernel, the text from which its PTX is made, into code for the host.

Each thread becomes a coroutine. Where the kernel calls an NVIDIA intrinsic, the thread puts the arguments in its
mailbox and suspends, for `harness` to answer. Every load and store is first checked against a table of ranges.
"""

import itertools
import re
from functools import cache, lru_cache
from typing import NamedTuple

import llvmlite.binding as llvm

MAILBOX = 32  # words of 64 bits for each thread: the call site or 0, the arguments, and from ANSWER on the result
ANSWER = 16
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_ACCESS = re.compile(
    r"(?P<head>  (?:\S+ = load|store) (?P<type><[^>]+>|\w+).*?, ptr )(?P<at>[%@g].*), align (?P<align>\d+)"
)
_INTRINSIC = re.compile(
    r"  (?:(?P<result>\S+) = )?(?:tail )?call (?:.*\) |noundef )?(?P<type>\{.*\}|\w+)"
    r" @llvm\.nvvm\.(?P<name>[\w.]+)\((?P<arguments>.*)\)"
)

# `state` holds the end of a refused access, the number of ranges, and each one's start, end and leave to write.
_RUNTIME = """
@state = external global i64
@mail = external global i64
@shared = external global i8
@scratch = internal global [256 x i8] zeroinitializer, align 64
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare void @llvm.coro.end(ptr, i1, token)
declare void @llvm.coro.resume(ptr)
declare float @exp2f(float)

define bfloat @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %half = add i32 %odd, 32767
  %sum = add i32 %bits, %half
  %shifted = lshr i32 %sum, 16
  %short = trunc i32 %shifted to i16
  %nan = fcmp uno float %x, %x
  %rounded = select i1 %nan, i16 32767, i16 %short
  %result = bitcast i16 %rounded to bfloat
  ret bfloat %result
}

define internal ptr @access(ptr %at, i64 %size, i64 %align, i64 %writes) {
entry:
  %start = ptrtoint ptr %at to i64
  %end = add i64 %start, %size
  %count = load i64, ptr getelementptr (i64, ptr @state, i64 1)
  %rest = urem i64 %start, %align
  %aligned = icmp eq i64 %rest, 0
  br i1 %aligned, label %test, label %refuse
test:
  %n = phi i64 [0, %entry], [%next, %more]
  %row = getelementptr [3 x i64], ptr getelementptr (i64, ptr @state, i64 2), i64 %n
  %range = load [3 x i64], ptr %row
  %low = extractvalue [3 x i64] %range, 0
  %high = extractvalue [3 x i64] %range, 1
  %writable = extractvalue [3 x i64] %range, 2
  %above = icmp uge i64 %start, %low
  %below = icmp ule i64 %end, %high
  %allowed = icmp ule i64 %writes, %writable
  %inside = and i1 %above, %below
  %fine = and i1 %inside, %allowed
  br i1 %fine, label %accept, label %more
more:
  %next = add i64 %n, 1
  %again = icmp ult i64 %next, %count
  br i1 %again, label %test, label %refuse
accept:
  ret ptr %at
refuse:
  store i64 %end, ptr @state
  ret ptr @scratch
}

; Runs the threads from `first` to `last` whose lanes are in `mask`: from the start if given `arguments`, else onwards.
define void @advance(i32 %block, i32 %first, i32 %last, i32 %mask, ptr %frames, ptr %arguments) {
entry:
  %starts = icmp ne ptr %arguments, null
  br label %test
test:
  %thread = phi i32 [%first, %entry], [%next, %more]
  %frame = getelementptr [FRAME x i8], ptr %frames, i32 %thread
  %lane = and i32 %thread, 31
  %bits = lshr i32 %mask, %lane
  %wanted = trunc i32 %bits to i1
  br i1 %wanted, label %choose, label %more
choose:
  br i1 %starts, label %start, label %resume
start:
  UNPACK
  br label %more
resume:
  call void @llvm.coro.resume(ptr %frame)
  br label %more
more:
  %next = add i32 %thread, 1
  %again = icmp ult i32 %next, %last
  br i1 %again, label %test, label %done
done:
  ret void
}
"""
FRAME = 1 << 14  # bytes for what one thread keeps while it is suspended
_PROLOGUE = """  %h.id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %h.handle = call ptr @llvm.coro.begin(token %h.id, ptr %h.frame)"""
_EPILOGUE = """h.suspend:
  call void @llvm.coro.end(ptr %h.handle, i1 false, token none)
  ret void"""


class HostCode(NamedTuple):
    object: bytes
    sites: tuple[str, ...]  # the intrinsic that each call site names, from 1 on
    static_bytes: int  # of shared memory


def _size(type):
    lanes, element = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", type).groups()
    return int(lanes or 1) * (_BITS.get(element) or int(element[1:])) // 8


def _arguments(text):
    """Split at the commas that are outside any bracket, and drop attributes."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "(<") - (character in ")>")
        parts += [""] if character == "," and not depth else []
        parts[-1] += character
    return [re.sub(r"\b(nonnull|noundef) ", "", part.lstrip(", ")) for part in parts if part]


def _thread_body(lines):
    """The kernel's lines with accesses checked and intrinsics turned into suspensions, and those intrinsics."""
    numbers, sites, body = itertools.count(), [""], []
    label, ends = "0", {}  # a block that is split ends under another label, which its successors' phis must name
    if lines[0].endswith(":"):
        label = lines[0][:-1]
        body.append(lines.pop(0))
    body.append(_PROLOGUE)

    def word(number):
        name = f"%h.{next(numbers)}"
        body.append(f"  {name} = getelementptr [{MAILBOX} x i64], ptr @mail, i32 %h.thread, i32 {number}")
        return name

    for line in lines:
        line = re.sub(r", !\w[\w.]* !\d+| +; preds.*| #\d+$", "", line)
        if found := re.fullmatch(r"([\w.]+):", line):
            label = found[1]
        if (call := _INTRINSIC.fullmatch(line)) and call["name"].startswith("read.ptx.sreg."):
            register = {"tid.x": "%h.thread", "ctaid.x": "%h.block"}[call["name"].removeprefix("read.ptx.sreg.")]
            line = f"  {call['result']} = add i32 {register}, 0"
        elif call and call["name"] == "div.full":
            dividend, divisor = _arguments(call["arguments"])
            line = f"  {call['result']} = fdiv {dividend}, {divisor.removeprefix('float ')}"
        elif call and call["name"] == "ex2.approx.ftz.f32":
            line = f"  {call['result']} = call float @exp2f({_arguments(call['arguments'])[0]})"
        elif call:
            for number, argument in enumerate([f"i64 {len(sites)}", *_arguments(call["arguments"])]):
                body.append(f"  store {argument}, ptr {word(number)}, align 8")
            ends[label] = resumed = f"h.resume{len(sites)}"
            body.append(f"  %{resumed}.how = call i8 @llvm.coro.suspend(token none, i1 false)")
            body.append(f"  switch i8 %{resumed}.how, label %h.suspend [i8 0, label %{resumed}]\n{resumed}:")
            sites.append(call["name"])
            line = f"  {call['result']} = load {call['type']}, ptr {word(ANSWER)}" if call["result"] else ""
        elif access := _ACCESS.fullmatch(line):
            # A GPU needs each vector aligned to its size, whatever LLVM was told.
            size, safe, writes = _size(access["type"]), f"%h.{next(numbers)}", int(line.startswith("  store"))
            align = max(min(size, 16), int(access["align"]))
            body.append(f"  {safe} = call ptr @access(ptr {access['at']}, i64 {size}, i64 {align}, i64 {writes})")
            line = f"{access['head']}{safe}, align 1"
        elif line == "  ret void":
            line = f"  store i64 0, ptr {word(0)}\n  br label %h.suspend"
        else:
            assert not re.search(r"\b(load|store|alloca)\b|llvm\.(nvvm|mem)", line), f"the harness cannot run {line}"
        body.append(line)
    return re.sub(r", %([\w.]+) \]", lambda end: f", %{ends.get(end[1], end[1])} ]", "\n".join(body)), tuple(sites)


@cache
def _machine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, features = llvm.Target.from_triple(llvm.get_process_triple()), llvm.get_host_cpu_features().flatten()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=0, reloc="pic", codemodel="small")


@lru_cache(maxsize=1 << 10)
def compile_for_host(optimized):
    text = re.sub(r" ?addrspace\(\d\)", "", optimized)
    head, body = re.search(r"^define ptx_kernel void @kernel([^\n]*)\{\n(.*?)\n\}", text, re.M | re.S).groups()
    parameters = re.findall(r"%\w+", head)
    body, sites = _thread_body(body.splitlines())
    unpack = [
        f"{name}.at = getelementptr ptr, ptr %arguments, i32 {number}\n  {name} = load ptr, ptr {name}.at"
        for number, name in enumerate(parameters)
    ]
    pointers = ", ".join(f"ptr {name}" for name in parameters)
    unpack.append(f"call void @thread(i32 %block, i32 %thread, ptr %frame, {pointers})")
    module_text = "\n".join(
        [
            _RUNTIME.replace("UNPACK", "\n  ".join(unpack)).replace("FRAME", str(FRAME)),
            "@zeros = external global i8",
            *(re.sub(r" #\d+$", "", line) for line in text.splitlines() if re.match("declare (?!.*nvvm)", line)),
            f"define void @thread(i32 %h.block, i32 %h.thread, ptr %h.frame, {pointers}) presplitcoroutine {{",
            *(body, _EPILOGUE, "}"),
        ]
    )
    with llvm.create_context() as context, llvm.parse_assembly(module_text, context) as module:
        module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=0)
        with llvm.create_pass_builder(_machine(), options) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)
        if len(sites) > 1:
            head = str(module.get_function("thread.resume"))[:500]
            assert int(re.search(r"dereferenceable\((\d+)\)", head)[1]) <= FRAME
        static = re.search(r"^@shared = .*\[(\d+) x i8\]", text, re.M)
        return HostCode(_machine().emit_object(module), sites, int(static[1]) if static else 0)

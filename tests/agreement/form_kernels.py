"""Wraps each instruction form in a PTX kernel, in which a thread takes one row of operands."""

import functools
import re
from dataclasses import dataclass

import numpy as np
from answers import digest, run_kernel
from forms import GROUPS, Form
from operands import BLOCK, domain, rows

from cupria.core import LaunchConfig, ObjectCode

HEADER = ".version 8.1\n.target sm_90\n.address_size 64\n"
SCRATCH = ".reg .pred %p; .reg .b16 %h, %i; .reg .b32 %t, %half; .reg .b64 %w, %in, %out"
# Registers that are set up for the forms that name them. Each address is of the thread's own eight bytes.
SET_UP = {
    "%global": "add.s64 %global, %out, {last_slot}",
    "%shared|%window": f".shared .align 8 .b8 cells[{8 * BLOCK}]; mov.u64 %shared, cells;"
    " mov.u32 %t, %tid.x; mad.wide.u32 %shared, %t, 8, %shared; cvta.shared.u64 %window, %shared",
    "%local": ".local .align 8 .b8 cell[8]; mov.u64 %local, cell",
    "%half": "mov.u32 %t, %laneid; and.b32 %t, %t, 16; shl.b32 %half, 0xFFFF, %t",
}


def register_type(kind):
    return "pred" if kind.endswith("pred") else f"b{max(16, domain(kind).width)}"


def entry(symbol, form):
    operands = [(f"%{name}", register_type(kind)) for name, kind in zip("abcx", form.operands, strict=False)]
    results = [(f"%{name}", register_type(kind)) for name, kind in zip("de", form.results, strict=False)]
    lines = [SCRATCH, ".reg .b64 %global, %shared, %window, %local"]
    lines += [f".reg .{kind} {name}" for name, kind in operands + results]
    lines.append(f"mov.u32 %t, %ctaid.x; mov.u32 %half, %tid.x; mad.lo.u32 %t, %t, {BLOCK}, %half")
    for name, slots in (("in", len(operands)), ("out", len(results) + 1)):
        lines.append(f"ld.param.u64 %w, [{name}put]; mad.wide.u32 %{name}, %t, {8 * slots}, %w")
    for names, code in SET_UP.items():
        if re.search(names, form.code):
            lines.append(code.format(last_slot=8 * len(results)))
    for slot, (name, kind) in enumerate(operands):
        load = f"ld.global.b32 %t, [%in+{8 * slot}]; setp.ne.u32 {name}, %t, 0"
        lines.append(load if kind == "pred" else f"ld.global.{kind} {name}, [%in+{8 * slot}]")
    lines.append(form.code)
    for slot, (name, kind) in enumerate(results):
        store = f"selp.u32 %t, 1, 0, {name}; st.global.b32 [%out+{8 * slot}], %t"
        lines.append(store if kind == "pred" else f"st.global.{kind} [%out+{8 * slot}], {name}")
    body = "".join(f"\t{statement.strip()};\n" for line in lines for statement in line.split(";"))
    return f".visible .entry {symbol}(.param .u64 input, .param .u64 output)\n{{\n{body}\tret;\n}}\n"


def module_text(group):
    return HEADER + "".join(entry(f"form{index}", form) for index, form in enumerate(GROUPS[group]))


@functools.cache
def module(group):
    return ObjectCode.from_ptx(module_text(group).encode())


@dataclass(frozen=True)
class FormCase:
    group: str
    index: int
    form: Form

    @property
    def name(self):
        return self.form.name

    @property
    def inputs(self):
        return rows(self.form.operands)

    @property
    def digest(self):
        return digest((self.form.code, self.form.results, self.form.operands), self.inputs)

    def run(self, stream):
        """A row of results for each row of operands."""
        kernel = module(self.group).get_kernel(f"form{self.index}")
        config = LaunchConfig(grid=len(self.inputs) // BLOCK, block=BLOCK)
        slots = len(self.form.results) + 1
        output = run_kernel(stream, config, kernel, self.inputs, 8 * slots * len(self.inputs))
        return output.view(np.uint64).reshape(-1, slots)[:, :-1]


FORM_CASES = [FormCase(group, index, form) for group in GROUPS for index, form in enumerate(GROUPS[group])]

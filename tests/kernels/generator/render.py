"""Spells a generated program as PTX, statement for statement, or as CUDA C++ for NVRTC to rearrange."""

import random

from generator import language as lang
from generator.language import BITS, PARAMETERS

# Each has its PTX mnemonic and its CUDA function.
COLLECTIVES = {
    "syncwarp": ("bar.warp.sync", "__syncwarp"),
    "transpose": ("movmatrix.sync.aligned.m8n8.trans.b16", "transpose"),
    "ballot": ("vote.sync.ballot.b32", "__ballot_sync"),
    "all": ("vote.sync.all.pred", "__all_sync"),
    "any": ("vote.sync.any.pred", "__any_sync"),
    "match": ("match.any.sync.b32", "__match_any_sync"),
    "redux.add": ("redux.sync.add.u32", "__reduce_add_sync"),
    "redux.min": ("redux.sync.min.u32", "__reduce_min_sync"),
    "redux.xor": ("redux.sync.xor.b32", "__reduce_xor_sync"),
    "shfl.idx": ("shfl.sync.idx.b32", "__shfl_sync"),
    "shfl.up": ("shfl.sync.up.b32", "__shfl_up_sync"),
    "shfl.down": ("shfl.sync.down.b32", "__shfl_down_sync"),
    "shfl.bfly": ("shfl.sync.bfly.b32", "__shfl_xor_sync"),
}
_PTX_TYPES = {"p": "pred", "h": "b16", "r": "b32", "d": "b64"}
_CUDA_TYPES = {"p": "bool", "h": "u16", "r": "u32", "d": "u64"}
_ELEMENTS = {"u8": "uchar", "s8": "char", "u16": "ushort", "s16": "short", "u32": "uint", "u64": "ulonglong"}


def _constants(program):
    return ", ".join(map(str, program.table[: lang.CONST_BYTES]))


def as_ptx(program):
    lines = [
        ".version 8.0\n.target sm_80\n.address_size 64",
        f".const .align 16 .b8 const_data[{lang.CONST_BYTES}] = {{{_constants(program)}}};",
        f".shared .align 16 .b8 shared_data[{lang.SHARED_BYTES}];",
    ]
    parameters = ", ".join(f".param .b{BITS[name[0]]} in_{name}" for name in PARAMETERS)
    kernel, *functions = program.functions
    headings = [f".func (.param .b32 result) {function.name}({parameters})" for function in functions]
    lines += (f"{heading};" for heading in headings)
    headings.append(f".visible .entry {kernel.name}({parameters})")
    for heading, function in zip(headings, [*functions, kernel], strict=True):
        lines += heading, "{", f".local .align 16 .b8 local_data[{lang.LOCAL_BYTES}];"
        lines += (f".reg .{_PTX_TYPES[name[0]]} {name};" for name in (*PARAMETERS, *function.registers))
        lines += (f"ld.param.b{BITS[name[0]]} {name}, [in_{name}];" for name in PARAMETERS)
        lines += (_ptx(statement, number) for number, statement in enumerate(function.body))
        lines.append("}")
    return "\n".join(lines) + "\n"


def _listed(*operands):
    return ", ".join(str(operand) for operand in operands if operand is not None)


def _braced(operands):
    return f"{{{_listed(*operands)}}}" if len(operands) > 1 else operands[0]


def _parts(values, seed):
    """A vector access whole, or else in pieces and in any order, as the fields of a struct are moved."""
    rng = random.Random(seed)
    size = min(len(values), rng.choice((1, 1, 2, 4)))
    parts = [(first, values[first : first + size]) for first in range(0, len(values), size)]
    return rng.sample(parts, len(parts))


def _guarded(guard):
    return f"@{guard} " if guard else ""


def _ptx_access(place, instruction):
    """Fills `instruction`'s SPACE and ADDRESS."""
    bits, space = BITS[place.offset[0]], place.space
    if space in ("table", "out"):
        steps, space = (
            f"add.s64 at, d{space}, {place.offset};" + " not.b64 at, at;" * 2 * place.hidden,
            "global",
        )
    else:
        convert = f"cvta.{space}.u64 at, at; " if place.generic else ""
        steps = f"mov.u{bits} at, {space}_data; {convert}add.s{bits} at, at, {place.offset};"
    modifiers = ".volatile" * place.volatile + f".{space}" * (not place.generic)
    instruction = instruction.replace("SPACE", modifiers).replace("ADDRESS", f"[at+{place.displacement}]")
    return f"{{ .reg .b{bits} at; {steps} {instruction} }}"


def _ptx(statement, number):
    match statement:
        case lang.Compute(result, operation, sources, guard):
            return f"{_guarded(guard)}{operation.ptx} {_listed(result, *sources)};"
        case lang.ReadSpecial(result, name):
            return f"mov.u32 {result}, %{name};"
        case lang.Load(values, place, guard) | lang.Store(place, values, guard):
            template = "ldFORM DATA, PLACE;" if isinstance(statement, lang.Load) else "stFORM PLACE, DATA;"
            texts = (
                template.replace("FORM", f"SPACE{f'.v{len(part)}' * (len(part) > 1)}.{place.type}")
                .replace("PLACE", f"[at+{place.displacement + first * place.element_bytes}]")
                .replace("DATA", str(_braced(part)))
                for first, part in _parts(values, number)
            )
            return _ptx_access(place, " ".join(_guarded(guard) + text for text in texts))
        case lang.Atomic(result, name, place, value):
            form = f"SPACE.{name}.{'u' if name in ('add', 'min', 'max') else 'b'}{place.type[1:]}"
            return _ptx_access(
                place, f"{'atom' if result else 'red'}{form} {_listed(result, 'ADDRESS', value)};"
            )
        case lang.Lock(place, True):
            spin = f"spin{number}: atomSPACE.cas.b32 old, ADDRESS, 0, 1; setp.ne.u32 busy, old, 0;"
            return _ptx_access(
                place, f".reg .b32 old; .reg .pred busy; {spin} @busy bra spin{number}; membar.gl;"
            )
        case lang.Lock(place, False):
            return _ptx_access(place, ".reg .b32 old; membar.gl; atomSPACE.exch.b32 old, ADDRESS, 0;")
        case lang.Collective(result, name, mask, sources):
            if name.startswith("shfl"):
                sources = *sources[:2], (32 - sources[2]) << 8 | (0 if name == "shfl.up" else 31)
            return (
                f"{COLLECTIVES[name][0]} {_listed(result, *sources, None if name == 'transpose' else mask)};"
            )
        case lang.Barrier(result, predicate):
            return f"barrier.red.popc.u32 {result}, 0, {predicate};" if result else "barrier.sync 0;"
        case lang.Label(name):
            return f"{name}:"
        case lang.Jump(target, condition, when):
            return f"{_guarded(condition and '!' * (not when) + condition)}bra {target};"
        case lang.Switch(index, targets):
            return f"table{number}: .branchtargets {_listed(*targets)}; brx.idx {index}, table{number};"
        case lang.Call():
            return _ptx_call(statement, number)
        case lang.Return(value):
            return f"st.param.b32 [result], {value}; ret;" if value else "ret;"
    raise AssertionError(statement)


def _ptx_call(call, number):
    steps = [
        f".param .b{BITS[name[0]]} a{name}; st.param.b{BITS[name[0]]} [a{name}], {value};"
        for name, value in zip(PARAMETERS, call.arguments, strict=True)
    ]
    callee, prototype = call.callees[0], None
    if call.choice:
        callee, prototype = "first", f"prototype{number}"
        types = _listed(*(f".param .b{BITS[name[0]]} _" for name in PARAMETERS))
        steps[:0] = [
            f".reg .b64 first, second; mov.u64 first, {call.callees[0]}; mov.u64 second, {call.callees[1]};",
            f"selp.b64 first, first, second, {call.choice};",
            f"{prototype}: .callprototype (.param .b32 _) _ ({types});",
        ]
    arguments = f"({_listed(*(f'a{name}' for name in PARAMETERS))})"
    steps.append(f".param .b32 back; call {_listed('(back)', callee, arguments, prototype)};")
    return f"{{ {' '.join(steps)} ld.param.b32 {call.result}, [back]; }}"


def as_cuda(program):
    lines = [
        "typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;",
        f"__constant__ __align__(16) unsigned char const_data[] = {{{_constants(program)}}};",
        f"__shared__ __align__(16) unsigned char shared_data[{lang.SHARED_BYTES}];",
        '__device__ u32 lane_id() { u32 lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }',
        "__device__ u32 transpose(u32, u32 x) {",
        f'asm volatile("{COLLECTIVES["transpose"][0]} %0, %0;" : "+r"(x)); return x; }}',
    ]
    parameters = ", ".join(f"{'char*' if name[0] == 'd' else 'u32'} {name}" for name in PARAMETERS)
    kernel, *functions = program.functions
    headings = [f"__device__ __noinline__ u32 {function.name}({parameters})" for function in functions]
    lines += (f"{heading};" for heading in headings)
    headings.append(f'extern "C" __global__ void {kernel.name}({parameters})')
    for heading, function in zip(headings, [*functions, kernel], strict=True):
        lines += heading + " {", f"__align__(16) unsigned char local_data[{lang.LOCAL_BYTES}];"
        lines += (f"{_CUDA_TYPES[name[0]]} {name};" for name in function.registers)
        lines += map(_cuda, function.body)
        lines.append("}")
    return "\n".join(lines) + "\n"


def _cuda_pointer(place, element):
    base = f"d{place.space}" if place.space in ("table", "out") else f"{place.space}_data"
    offset = f"(long long){'(int)' * (place.offset[0] == 'r')}{place.offset}"
    return f"(({'volatile ' * place.volatile}{element}*)({base} + ({offset} + {place.displacement})))"


def _cuda(statement):
    condition = f"if ({statement.guard}) " if getattr(statement, "guard", None) else ""
    match statement:
        case lang.Compute(result, operation, sources, _):
            pairs = zip(operation.sources, sources, strict=True)
            typed = [f"{_CUDA_TYPES[t]}({s}ull)" if isinstance(s, int) else s for t, s in pairs]
            typed = [f"u32({s})" if t == "h" else s for t, s in zip(operation.sources, typed, strict=True)]
            return f"{condition}{result} = {operation.cuda.format(*typed)};"
        case lang.ReadSpecial(result, name):
            return f"{result} = {lang.SPECIALS[name]};"
        case lang.Load(results, place, _) if place.volatile:
            return f"{condition}{results[0]} = *{_cuda_pointer(place, 'u32')};"
        case lang.Store(place, values, _) if place.volatile:
            return f"{condition}*{_cuda_pointer(place, 'u32')} = {values[0]};"
        case lang.Load(results, place, _):
            moves = " ".join(f"{result} = v.{part};" for result, part in zip(results, "xyzw", strict=False))
            pointer = _cuda_pointer(place, f"{_ELEMENTS[place.type]}{len(results)}")
            return f"{condition}{{ auto v = *{pointer}; {moves} }}"
        case lang.Store(place, values, _):
            element = f"{_ELEMENTS[place.type]}{len(values)}"
            return f"{condition}*{_cuda_pointer(place, element)} = make_{element}({_listed(*values)});"
        case lang.Atomic(result, name, place, value):
            call = f"atomic{name.title()}({_cuda_pointer(place, place.type)}, {value});"
            return f"{result} = {call}" if result else call
        case lang.Lock(place, True):
            return f"while (atomicCAS({_cuda_pointer(place, 'u32')}, 0, 1)); __threadfence();"
        case lang.Lock(place, False):
            return f"__threadfence(); atomicExch({_cuda_pointer(place, 'u32')}, 0);"
        case lang.Collective(result, name, mask, sources):
            return f"{f'{result} = ' * bool(result)}{COLLECTIVES[name][1]}({_listed(mask, *sources)});"
        case lang.Barrier(result, predicate):
            return f"{result} = __syncthreads_count({predicate});" if result else "__syncthreads();"
        case lang.Label(name):
            return f"{name}:;"
        case lang.Jump(target, predicate, when):
            return f"if ({'!' * (not when)}{predicate}) goto {target};" if predicate else f"goto {target};"
        case lang.Switch(index, targets):
            cases = " ".join(f"case {value}: goto {target};" for value, target in enumerate(targets[1:], 1))
            return f"switch ({index}) {{ {cases} default: goto {targets[0]}; }}"
        case lang.Call(result, callees, arguments, choice):
            callee = f"({choice} ? {callees[0]} : {callees[1]})" if choice else callees[0]
            return f"{result} = {callee}({_listed(*arguments)});"
        case lang.Return(value):
            return f"return {value or ''};"
    raise AssertionError(statement)

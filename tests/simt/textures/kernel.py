"""What the recorder and the replay share: the kernel around an instruction, and the flags of arrays."""

LAYERED, SURFACE, CUBE, GATHER = 1, 2, 4, 8


def ptx(text, operands):
    """Each thread loads its operands into %r0 and so on, runs `text`, and stores %o0 to %o3."""
    loads = "".join(f"ld.global.b32 %r{k}, [%a+{4 * k}];" for k in range(operands))
    return f""".version 8.0
    .target sm_80
    .address_size 64
    .entry k(.param .u64 t, .param .u64 a, .param .u64 o, .param .u32 n) {{
    .reg .b64 %t, %a, %b; .reg .b32 %r<20>, %o<4>, %i, %n, %j; .reg .b16 %h<4>; .reg .pred %p;
    ld.param.u64 %t, [t]; ld.param.u64 %a, [a]; ld.param.u64 %b, [o]; ld.param.u32 %n, [n];
    mov.u32 %i, %ctaid.x; mov.u32 %j, %tid.x; mad.lo.u32 %i, %i, 128, %j; setp.ge.u32 %p, %i, %n; @%p ret;
    mad.wide.u32 %a, %i, {4 * operands}, %a; mad.wide.u32 %b, %i, 16, %b; {loads}
    mov.b32 %o0, 0; mov.b32 %o1, 0; mov.b32 %o2, 0; mov.b32 %o3, 0;
    {text};
    st.global.v4.b32 [%b], {{%o0, %o1, %o2, %o3}}; ret; }}"""

# Functions of the shapes that probes must get right. A label `NAME.exitN` marks each place where a call of
# NAME ends, and `NAME.entry` the entry probe, where that is not the first instruction.
.macro function name
    .type \name, @function
\name:
    .cfi_startproc
.endm
.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm
.text

function plain
    mov $0xc3c3c3c3, %eax       # returns, if read from the middle
    test %edi, %edi
    je 1f
plain.exit1: tail.exit1: thunk.exit1:
    ret
1:  inc %eax
plain.exit2: tail.exit2: thunk.exit2:
    rep ret
end plain

function thunk
    jmp plain
end thunk

function tail
    test %edi, %edi
    jne plain
    test %esi, %esi
    je 1f
tail.exit3:
    jmp puts@PLT
1:
tail.exit4:
    jmp *%rdx
end tail

function split
    push %rbx
    test %edi, %edi
    jne split.cold
1:  pop %rbx
split.exit1:
    ret
end split
function split.cold
    test %esi, %esi
    jne 1b
    pop %rbx
split.exit2:
    ret
end split.cold

function switch
    lea 3f(%rip), %rdx
    movslq (%rdx,%rdi,4), %rax
    add %rdx, %rax
    jmp *%rax
1:
switch.exit1:
    ret
2:
switch.exit2:
    jmp *(%rsi)
end switch
.section .rodata
3:  .long 1b - 3b, 2b - 3b
.text

function absolute
    jmp *3f(,%rdi,8)
1:
absolute.exit1:
    jmp *4f(,%rsi,8)
end absolute
.section .rodata
3:  .quad 1b
4:  .quad plain
.text

function computed
    jmp *(%rsi,%rdi,8)
    .p2align 4
computed.exit1:
    ret
end computed

function interpreter
    push %rbx
    .cfi_def_cfa_offset 16
    call plain
    mov (%rbx), %rax
    jmp *%rax
    pop %rbx
    .cfi_def_cfa_offset 8
interpreter.exit1:
    jmp *%rcx
end interpreter

function atomic
    lock incl (%rdi)
    vzeroupper
atomic.entry:
    kmovd %k0, %eax
    kmovq 0xc3(%rsp), %k1
    kshiftrd $0xc3, %k1, %k2
atomic.exit1:
    ret
end atomic

function conditional
    test %edi, %edi
    jne puts@PLT
    ret
end conditional

function empty
    ret
end empty

function endless
    call abort@PLT
end endless

function spin
    lock incl (%rdi)
1:  cmpl $0, (%rdi)
    jne 1b
    ret
end spin

function overlapping
    jmp 1f + 1
1:  mov $0xc3c3c3c3, %eax
    ret
end overlapping

.section .note.GNU-stack, "", @progbits

// Runs one kernel on AArch64 Linux, with no C library.
//
// Standard input is a file of 64-bit words, which is mapped at 2^32: whether to finish, room for
// the count of pieces, 256 slots, and (first, last) runs of pieces up to a negative number.
    .global _start, memset, memcpy
_start:
    mov x0, #1 << 32
    mov x1, #1 << 30
    mov x2, #3          // PROT_READ | PROT_WRITE
    mov x3, #0x11       // MAP_SHARED | MAP_FIXED
    mov x4, #0
    mov x5, #0
    mov x8, #222        // mmap
    svc #0
    mov x19, x0
    add x20, x19, #2 * 8
    add x21, x20, #256 * 8
    mov x0, x20
    bl kernel_pieces
    str x0, [x19, #8]
1:  ldp x1, x2, [x21], #16
    tbnz x1, #63, 2f
    mov x0, x20
    bl kernel
    b 1b
2:  ldr x0, [x19]
    cbz x0, 3f
    mov x0, x20
    bl kernel_finish
3:  mov x0, #0
    mov x8, #93         // exit
    svc #0

// LLVM may turn any loop into one of these.
memset:
    cbz x2, 1f
    sub x2, x2, #1
    strb w1, [x0, x2]
    b memset
1:  ret
memcpy:
    cbz x2, 1f
    sub x2, x2, #1
    ldrb w3, [x1, x2]
    strb w3, [x0, x2]
    b memcpy
1:  ret

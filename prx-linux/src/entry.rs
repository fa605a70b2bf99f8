//! An entry point for a static, position-independent executable, which its linker selects with `--entry`.
//!
//! Relocation writes to every page of the executable's initialized data, and each write is a copy-on-write fault.
//! This populates those pages with one system call, and then jumps to the C library's `_start`. Before Linux 5.14 the
//! call fails, which only loses the gain.

// `rdx` holds the loader's exit handler for `_start`. An x86-64 page is always 4 KiB.
core::arch::global_asm!(
    ".pushsection .text.prx_prefaulting_start, \"ax\", @progbits",
    ".globl prx_prefaulting_start",
    "prx_prefaulting_start:",
    "mov r12, rdx",
    "lea rdi, [rip + __init_array_start]",
    "and rdi, -4096",
    "lea rsi, [rip + _edata]",
    "sub rsi, rdi",
    "mov edx, {advice}",
    "mov eax, {madvise}",
    "syscall",
    "mov rdx, r12",
    "jmp _start",
    ".popsection",
    advice = const libc::MADV_POPULATE_WRITE,
    madvise = const libc::SYS_madvise,
);

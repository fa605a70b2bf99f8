//! Applies the supervisor's own relocations. It is a static position-independent executable with no C
//! library, so no loader does that for it.

const DT_NULL: usize = 0;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_RELR: usize = 36;
const R_RELATIVE: usize = if cfg!(target_arch = "x86_64") { 8 } else { 1027 };

/// `Elf64_Dyn`.
#[repr(C)]
pub struct DynamicEntry {
    tag: usize,
    value: usize,
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: usize,
    addend: usize,
}

/// Returns false for a relocation that it cannot apply. It reads no static data, since that is not relocated yet.
///
/// # Safety
/// `load_address` and `entry` must be this program's ELF header and dynamic section, and no other code may have run.
pub unsafe fn apply_relocations(load_address: usize, mut entry: *const DynamicEntry) -> bool {
    let (mut table_offset, mut table_bytes) = (0, 0);
    // SAFETY: the linker ends the dynamic section with `DT_NULL`, and aims each relocation at writable memory.
    unsafe {
        while (*entry).tag != DT_NULL {
            // A `match` could compile to a jump table.
            if (*entry).tag == DT_RELA {
                table_offset = (*entry).value;
            } else if (*entry).tag == DT_RELASZ {
                table_bytes = (*entry).value;
            } else if (*entry).tag == DT_RELR {
                return false;
            }
            entry = entry.add(1);
        }
        let table = (load_address + table_offset) as *const Relocation;
        for index in 0..table_bytes / size_of::<Relocation>() {
            let Relocation { offset, kind, addend } = table.add(index).read();
            if kind != R_RELATIVE {
                return false;
            }
            ((load_address + offset) as *mut usize).write_volatile(load_address.wrapping_add(addend));
        }
    }
    true
}

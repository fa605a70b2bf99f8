//! Links a release build of `prx` as a static, position-independent executable. Loading libraries would otherwise
//! take a large part of a whole call. Cargo's own switch for this needs `--target`, which `cargo install` users do not pass.
//!
//! Set `PRX_LINK=dynamic` to link as usual.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rustc-check-cfg=cfg(static_libc)");
    println!("cargo::rerun-if-env-changed=PRX_LINK");
    // Full RELRO, whatever `.cargo/config.toml` tells the compiler.
    add_link_argument("-Wl,-z,relro,-z,now");
    let has_value = |name, value| env::var(name).is_ok_and(|actual| actual == value);
    let is_requested = has_value("PROFILE", "release") && !has_value("PRX_LINK", "dynamic");
    let is_native_gnu = has_value("CARGO_CFG_TARGET_ENV", "gnu") && env::var("HOST") == env::var("TARGET");
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    // From 2.34 on, the C library needs no plug-in to look names up.
    if !(is_requested && is_native_gnu && can_link_statically(&output_directory, 34)) {
        return;
    }
    println!("cargo::rustc-cfg=static_libc");
    add_link_argument(&format!("-L{}", output_directory.display()));
    add_link_argument("-static-pie");
    if has_value("CARGO_CFG_TARGET_ARCH", "x86_64") {
        add_link_argument("-Wl,--entry=prx_prefaulting_start");
        // An older C library would ignore packed relocations, which are a hundredth of the size.
        if can_link_statically(&output_directory, 36) {
            add_link_argument("-Wl,-z,pack-relative-relocs");
        }
    }
}

fn add_link_argument(argument: &str) {
    println!("cargo::rustc-link-arg-bins={argument}");
}

/// Whether the host has static libraries of glibc 2.`minor_version` or later. rustc asks for shared libraries by name,
/// so this leaves linker scripts with those names in `directory`.
fn can_link_statically(directory: &Path, minor_version: u32) -> bool {
    let probe = format!(
        "#include <features.h>\n#if !__GLIBC_PREREQ(2, {minor_version})\n#error\n#endif\nint main(void) {{}}\n"
    );
    let group = "GROUP(-l:libc.a -l:libm.a -l:libgcc.a -l:libgcc_eh.a)";
    let files = [("probe.c", probe.as_str()), ("libc.so", group), ("libm.so", group), ("libgcc_s.so", group)];
    let mut link = Command::new("cc");
    link.current_dir(directory).args(["probe.c", "-fPIE", "-static-pie", "-lm", "-o", "probe"]);
    files.iter().all(|(name, text)| fs::write(directory.join(name), text).is_ok())
        && link.output().is_ok_and(|output| output.status.success())
}

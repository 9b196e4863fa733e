//! `src/generated` is committed, since to compile its generator takes a tenth of a first build.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

const UPDATE: &str = "FENCEGATE_UPDATE_PROTO";

#[test]
fn the_generated_code_is_that_of_the_proto_file() -> Result<(), Box<dyn Error>> {
    let (committed, scratch) = (Path::new("src/generated"), tempfile::tempdir()?);
    let folder = if env::var_os(UPDATE).is_some() { committed } else { scratch.path() };
    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_file("fencegate/v1/fencing.proto")?;
    fs::write(folder.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .out_dir(folder)
        .btree_map(".")
        .enum_attribute(".", "#[non_exhaustive]")
        // A later RPC must not break a caller's own implementation of the server trait.
        .generate_default_stubs(true)
        .compile_fds(compiler.file_descriptor_set())?;

    for file in ["descriptors.bin", "fencegate.v1.rs"] {
        let is_current = fs::read(folder.join(file))? == fs::read(committed.join(file))?;
        assert!(is_current, "{file} is out of date; run this test with {UPDATE}=1");
    }
    Ok(())
}

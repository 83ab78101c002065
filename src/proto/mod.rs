//! Generated wire types, for `grpc` and `client` alone.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

pub mod storagepb {
    tonic::include_proto!("storagepb");
}

pub mod serverpb {
    tonic::include_proto!("serverpb");
}

pub mod rpcpb {
    tonic::include_proto!("rpcpb");
}

pub mod v1 {
    tonic::include_proto!("rackboot.v1");
}

/// For server reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// For calls that are made or read by their names.
pub static TYPES: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build wrote them"));

/// The full name of every service.
pub fn service_names() -> Result<Vec<String>, prost::DecodeError> {
    let files = <prost_types::FileDescriptorSet as prost::Message>::decode(DESCRIPTORS)?.file;
    let names = files
        .iter()
        .flat_map(|file| file.service.iter().map(|it| format!("{}.{}", file.package(), it.name())));
    Ok(names.collect())
}

/// A key of a status's metadata. It tells an unknown machine from whatever else is not found.
pub const NO_MACHINE: &str = "rackboot-no-machine";

//! The plugin protocol's generated types.

tonic::include_proto!("tfplugin6");

//! `docs/grpc.md`, from the .proto files and the rules.

use prost::Message;
use prost_types::{FileDescriptorProto, FileDescriptorSet};

use super::rules::least_role;
use crate::reference::{assert_current, cell};

const PREAMBLE: &str = "# gRPC

The files in `proto/` define each message, and the server answers reflection and health checks. Calls come to
`--rpc-address` with a client's certificate, or to the control socket. Each needs at least the
[role](operations.md#roles) that is given here.
";

/// The comment above a service or a call. `path` is its place in the descriptor, by field number.
fn comment(file: &FileDescriptorProto, path: &[i32]) -> String {
    let mut places = file.source_code_info.iter().flat_map(|it| &it.location);
    cell(places.find(|it| it.path == path).map_or("", |it| it.leading_comments()))
}

fn role(service: &str, method: &str) -> &'static str {
    least_role(service, method).map_or("an agent", |role| role.name())
}

#[test]
fn the_manual_has_every_call() {
    let mut files = FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
    files.sort_by_key(|file| (file.package().to_owned(), file.name().to_owned()));
    let mut page = String::from(PREAMBLE);
    for file in &files {
        for (at, service) in (0..).zip(&file.service) {
            let name = format!("{}.{}", file.package(), service.name());
            let about = format!("In `proto/{}`. {}", file.name(), comment(file, &[6, at]));
            page += &format!(
                "\n## {name}\n\n{}\n\n| Call | Role | Does |\n|---|---|---|\n",
                about.trim_end()
            );
            for (number, method) in (0..).zip(&service.method) {
                let (call, does) = (method.name(), comment(file, &[6, at, 2, number]));
                assert!(!does.is_empty(), "say in {} what {call} does", file.name());
                let streams = if method.server_streaming() { " (stream)" } else { "" };
                page += &format!("| `{call}`{streams} | {} | {does} |\n", role(&name, call));
            }
        }
    }
    assert_current("grpc.md", &page);
}

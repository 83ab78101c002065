"""A gRPC client that shares no code and no .proto file with the server.

    matchbox_client.py HOST:PORT CERTIFICATE_DIR

Each line of input is {"call": "Groups/GroupPut", "request": {...}}, and each line of output is
{"code": "OK", "reply": {...}}. Bytes are base64, as in protobuf's JSON form. The call "empty" sends
an empty message to the method at {"path": ...}. A call that is not matchbox's is found by reflection.
"""

import json
import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

# matchbox's wire format. A field's number is its place.
MESSAGES = {
    "Pair": "key:string value:string",
    "Group": "id:string name:string profile:string selector:*Pair metadata:bytes",
    "NetBoot": "kernel:string initrd:*string cmdline:*Pair args:*string",
    "Profile": "id:string name:string ignition_id:string cloud_id:string boot:NetBoot "
    "generic_id:string",
}
CALLS = {}
for noun in ("Group", "Profile"):
    field = f"{noun.lower()}:{noun}"
    CALLS[f"{noun}s/{noun}Put"] = (field, "")
    CALLS[f"{noun}s/{noun}Get"] = ("id:string", field)
    CALLS[f"{noun}s/{noun}Delete"] = ("id:string", "")
    CALLS[f"{noun}s/{noun}List"] = ("", f"{noun.lower()}s:*{noun}")
    CALLS[f"Select/Select{noun}"] = ("labels:*Pair", field)
for noun in ("Ignition", "Generic"):
    CALLS[f"{noun}/{noun}Put"] = ("name:string config:bytes", "")
    CALLS[f"{noun}/{noun}Get"] = ("name:string", "config:bytes")
    CALLS[f"{noun}/{noun}Delete"] = ("name:string", "")
for call, (request, response) in CALLS.items():
    method = call.split("/")[1]
    MESSAGES |= {f"{method}Request": request, f"{method}Response": response}


def message_types():
    file = descriptor_pb2.FileDescriptorProto(name="client.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, spec in enumerate(fields.split(), 1):
            field_name, kind = spec.split(":")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if kind in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    find = pool.FindMessageTypeByName
    return {name: message_factory.GetMessageClass(find(name)) for name in MESSAGES}


def perform(channel, types, call, request):
    if call == "health":
        check = health_pb2.HealthCheckRequest(**request)
        return json_format.MessageToDict(health_pb2_grpc.HealthStub(channel).Check(check))
    if call == "reflect":
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(database)
        services = map(pool.FindServiceByName, database.get_services())
        return {it.full_name: [method.name for method in it.methods] for it in services}
    if call == "empty":
        replies = channel.stream_stream(request["path"])(iter([b""]), timeout=120)
        return {"answered": next(replies, None) is not None}
    service, method = call.split("/")
    if call in CALLS:
        service = f"rpcpb.{service}"
        asks, answers = types[f"{method}Request"], types[f"{method}Response"]
    else:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        found = pool.FindServiceByName(service).methods_by_name[method]
        asks, answers = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
    stub = channel.unary_unary(f"/{service}/{method}", asks.SerializeToString, answers.FromString)
    reply = stub(json_format.ParseDict(request, asks()), timeout=120)
    return json_format.MessageToDict(reply, preserving_proto_field_name=True)


def main():
    endpoint, folder = sys.argv[1:]
    files = [Path(folder, name).read_bytes() for name in ("ca.crt", "client.key", "client.crt")]
    options = [("grpc.enable_http_proxy", 0)]
    channel = grpc.secure_channel(endpoint, grpc.ssl_channel_credentials(*files), options)
    types = message_types()
    for line in sys.stdin:
        try:
            answer = {"code": "OK", "reply": perform(channel, types, **json.loads(line))}
        except grpc.RpcError as error:
            answer = {"code": error.code().name, "message": error.details()}
        print(json.dumps(answer), flush=True)


main()

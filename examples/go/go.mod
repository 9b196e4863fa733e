// `go mod tidy` adds the current gRPC and protobuf modules.
module example.com/fence

go 1.19

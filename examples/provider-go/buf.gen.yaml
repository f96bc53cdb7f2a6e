version: v2
clean: true
inputs:
  - directory: ../..
    paths: [../../proto/tenon/provider]
managed:
  enabled: true
  override:
    - {file_option: go_package_prefix, path: tenon, value: example.com/tenon-provider/gen}
plugins:
  - {local: [go, tool, protoc-gen-go], out: gen, opt: paths=source_relative}
  - {local: [go, tool, protoc-gen-go-grpc], out: gen, opt: paths=source_relative}

version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/varve/varve
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=github.com/varve/varve
  - local: [go, tool, protoc-gen-go-vtproto]
    out: .
    opt:
      - module=github.com/varve/varve
      - features=marshal+unmarshal+unmarshal_unsafe+size

version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
  - path: internal/wire/proto
    lint:
      use: [STANDARD]

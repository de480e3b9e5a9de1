version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
    breaking:
      use: [FILE]
  - path: internal/wire/proto
    # Only Varve reads these, but it must read what earlier releases have stored and sent.
    breaking:
      use: [WIRE]
    lint:
      use: [STANDARD]
  - path: internal/pulsar/proto
    lint:
      use: [STANDARD]
      # The numbers are Pulsar's, whose zeros have meanings.
      except: [ENUM_ZERO_VALUE_SUFFIX]

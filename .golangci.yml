version: "2"

run:
  build-tags: [integration]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/varve/varve]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting

  exclusions:
    generated: strict
    rules:
      # A deferred Close is a clean-up. Where its error matters, as after a write, the call is not deferred.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)$'
      # A test's helper may keep a parameter that its present callers all give alike.
      - linters: [unparam]
        path: _test\.go$
        text: always receives

  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming

    # Which folder may import which. Tests, cmd, test and examples may import anything.
    depguard:
      rules:
        proto:
          list-mode: lax
          files: ["${config-path}/proto/**", "!$test"]
          allow:
            - github.com/varve/varve/proto
          deny:
            - pkg: github.com/varve/varve/
              desc: proto imports nothing of ours
        client:
          list-mode: lax
          files: ["${config-path}/client/**", "!$test"]
          allow:
            - github.com/varve/varve/client
            - github.com/varve/varve/internal
            - github.com/varve/varve/proto
          deny:
            - pkg: github.com/varve/varve/
              desc: client may import proto and internal, and compiles no server package
        auth:
          list-mode: lax
          files: ["${config-path}/auth/**", "!$test"]
          allow:
            - github.com/varve/varve/auth
            - github.com/varve/varve/internal
          deny:
            - pkg: github.com/varve/varve/
              desc: auth may import only internal
        metastore:
          list-mode: lax
          files: ["${config-path}/metastore/**", "!$test"]
          allow:
            - github.com/varve/varve/internal
            - github.com/varve/varve/metastore
          deny:
            - pkg: github.com/varve/varve/
              desc: metastore may import only internal
        bookie:
          list-mode: lax
          files: ["${config-path}/bookie/**", "!$test"]
          allow:
            - github.com/varve/varve/bookie
            - github.com/varve/varve/internal
            - github.com/varve/varve/metastore
          deny:
            - pkg: github.com/varve/varve/
              desc: bookie may import metastore and internal
        offload:
          list-mode: lax
          files: ["${config-path}/offload/**", "!$test"]
          allow:
            - github.com/varve/varve/internal
            - github.com/varve/varve/offload
          deny:
            - pkg: github.com/varve/varve/
              desc: offload may import only internal
        broker:
          list-mode: lax
          files: ["${config-path}/broker/**", "!$test"]
          allow:
            - github.com/varve/varve/auth
            - github.com/varve/varve/broker
            - github.com/varve/varve/client
            - github.com/varve/varve/internal
            - github.com/varve/varve/metastore
            - github.com/varve/varve/proto
          deny:
            - pkg: github.com/varve/varve/
              desc: broker reaches bookies over the wire, and knows nothing of what starts it
        server:
          list-mode: lax
          files: ["${config-path}/server/**", "!$test"]
          allow:
            - github.com/varve/varve/auth
            - github.com/varve/varve/bookie
            - github.com/varve/varve/broker
            - github.com/varve/varve/client
            - github.com/varve/varve/internal
            - github.com/varve/varve/metastore
            - github.com/varve/varve/offload
            - github.com/varve/varve/proto
            - github.com/varve/varve/server
          deny:
            - pkg: github.com/varve/varve/
              desc: server may import the roles and what they import
        varvetest:
          list-mode: lax
          files: ["${config-path}/varvetest/**", "!$test"]
          allow:
            - github.com/varve/varve/auth
            - github.com/varve/varve/client
            - github.com/varve/varve/internal
            - github.com/varve/varve/proto
            - github.com/varve/varve/server
            - github.com/varve/varve/varvetest
          deny:
            - pkg: github.com/varve/varve/
              desc: varvetest may import server, auth, client with the proto types of its admin calls, and internal
        bench:
          list-mode: lax
          files: ["${config-path}/bench/**", "${config-path}/internal/bench/**", "!$test"]
          allow:
            - github.com/varve/varve/bench
            - github.com/varve/varve/client
            - github.com/varve/varve/internal
            - github.com/varve/varve/proto
          deny:
            - pkg: github.com/varve/varve/
              desc: bench may import client with the proto types of its admin calls, and internal
        internal:
          list-mode: lax
          files: ["${config-path}/internal/**", "!${config-path}/internal/bench/**", "!${config-path}/internal/access/**", "!$test"]
          allow:
            - github.com/varve/varve/internal
            - github.com/varve/varve/proto
          deny:
            - pkg: github.com/varve/varve/
              desc: internal may import proto
        access:
          list-mode: lax
          files: ["${config-path}/internal/access/**", "!$test"]
          allow:
            - github.com/varve/varve/auth
            - github.com/varve/varve/internal
          deny:
            - pkg: github.com/varve/varve/
              desc: access may import auth and internal
        # So that the SDK and the reader of history never compile etcd.
        no-etcd:
          list-mode: lax
          files:
            - "${config-path}/auth/**"
            - "${config-path}/client/**"
            - "${config-path}/offload/**"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/bench/**"
            - "!${config-path}/internal/etcd/**"
            - "!${config-path}/internal/ledger/**"
            - "!$test"
          deny:
            - pkg: github.com/varve/varve/internal/bench
              desc: bench brings etcd with it
            - pkg: github.com/varve/varve/internal/etcd
              desc: of internal, only ledger uses etcd
            - pkg: github.com/varve/varve/internal/ledger
              desc: ledger brings etcd with it
            - pkg: go.etcd.io/
              desc: etcd is reached through internal/etcd

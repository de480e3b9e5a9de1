// Package nats runs NATS JetStream for the comparison: three servers, and for each
// partition a stream in files on all of them.
package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/child"
)

const (
	serverModule = "github.com/nats-io/nats-server/v2"
	clientModule = "github.com/nats-io/nats.go"
)

const config = `server_name: %q
listen: %q
http: %q
jetstream { store_dir: %q%s }
cluster { name: bench, listen: %q, routes: [%s] }
`

// System is NATS JetStream.
type System struct {
	// Sync has each server sync before it acknowledges. By default it does so every two minutes.
	Sync bool

	program string
}

// Install builds the server at the version that this module names.
func (s *System) Install(ctx context.Context, dir string) ([]system.Version, error) {
	s.program = filepath.Join(dir, "nats-server")
	if _, err := system.Output(ctx, "go", "build", "-o", s.program, serverModule); err != nil {
		return nil, fmt.Errorf("%w; run this in bench/peers", err)
	}
	version, err := system.Output(ctx, "go", "list", "-m", "-f", "{{.Version}}", serverModule)
	return []system.Version{{Part: "nats-server", Version: version}, {Part: "nats.go", Version: system.ModuleVersion(clientModule)}}, err
}

// Start implements [system.System].
func (s *System) Start(ctx context.Context, g *launch.Group) (system.Cluster, error) {
	const n = system.Replicas
	addrs, err := child.FreeAddrs(3 * n)
	if err != nil {
		return nil, err
	}
	clients, monitors, peers := addrs[:n], addrs[n:2*n], addrs[2*n:]
	routes, sync := `"nats://`+strings.Join(peers, `", "nats://`)+`"`, ""
	if s.Sync {
		sync = ", sync_interval: always"
	}
	c := &cluster{System: s, group: g}
	for i := range n {
		name := fmt.Sprintf("nats-%d", i)
		c.servers = append(c.servers, &server{name: name, addr: clients[i], monitor: monitors[i]})
		text := fmt.Sprintf(config, name, clients[i], monitors[i], g.Path(name), sync, peers[i], routes)
		if err := os.WriteFile(g.Path(name+".conf"), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	return c, c.start(ctx)
}

type server struct {
	*launch.Process
	name, addr, monitor string
}

type cluster struct {
	*System
	group   *launch.Group
	servers []*server
	admin   jetstream.JetStream
}

func (c *cluster) start(ctx context.Context) (err error) {
	for _, s := range c.servers {
		if s.Process, err = c.group.Start(s.name, c.program, "-c", c.group.Path(s.name+".conf")); err != nil {
			return err
		}
	}
	for _, s := range c.servers {
		if err := launch.Eventually(ctx, func(ctx context.Context) error { return s.checkReady(ctx, c.Sync) }); err != nil {
			return err
		}
	}
	return launch.Eventually(ctx, func(context.Context) (err error) {
		c.admin, err = c.servers[0].connect()
		return err
	})
}

// checkReady asks a server whether it knows a leader, and whether it took the setting on which the comparison rests.
func (s *server) checkReady(ctx context.Context, sync bool) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.monitor+"/jsz", nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var info struct {
		Config struct {
			SyncAlways bool `json:"sync_always"`
		} `json:"config"`
		Meta struct {
			Leader string `json:"leader"`
		} `json:"meta_cluster"`
	}
	switch err := json.NewDecoder(resp.Body).Decode(&info); {
	case err != nil:
		return err
	case info.Meta.Leader == "":
		return fmt.Errorf("%s knows no leader", s.name)
	case info.Config.SyncAlways != sync:
		return fmt.Errorf("sync_always is %t on %s", !sync, s.name)
	}
	return nil
}

func (s *server) connect(opts ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	conn, err := nats.Connect("nats://"+s.addr, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, opts...)
}

func (c *cluster) PIDs() (pids []int) {
	for _, s := range c.servers {
		pids = append(pids, s.PID())
	}
	return pids
}

func (c *cluster) Restart(ctx context.Context) error {
	c.Close()
	for _, s := range c.servers {
		if err := s.End(ctx, syscall.SIGTERM); err != nil {
			return err
		}
	}
	return c.start(ctx)
}

func (c *cluster) Close() {
	if c.admin != nil {
		c.admin.Conn().Close()
	}
}

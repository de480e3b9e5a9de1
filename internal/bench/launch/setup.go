package launch

import (
	"context"
	"slices"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/child"
)

// Setup sets a cluster apart from the others of its group. The zero Setup is for the only one, with nothing switched on.
type Setup struct {
	// Name goes before the names of its processes and folders.
	Name string
	// Flags are given to every process, and the others to those with that role.
	Flags, BookieFlags, BrokerFlags []string
	// Superuser has the credentials with which to ask about the cluster. Its Servers are ignored.
	Superuser client.Config
}

// StartSingle starts a standalone with one bookie.
func (g *Group) StartSingle(ctx context.Context, program string, setup Setup) (*Server, error) {
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	name := setup.Name + "standalone"
	s := &Server{Addr: addrs[0], group: g, name: name, superuser: setup.Superuser, command: slices.Concat(
		[]string{program, "standalone", "--data", g.Path(name), "--listen", addrs[0], "--pulsar-listen", "off", "--http-listen", "off"},
		setup.Flags, setup.BookieFlags, setup.BrokerFlags,
	)}
	return s, s.Start(ctx)
}

// PIDs returns the ids of a broker's process, and of those of its etcd and bookies.
func (s *Server) PIDs() []int {
	pids := []int{s.PID()}
	for _, other := range s.storage {
		pids = append(pids, other.PID())
	}
	return pids
}

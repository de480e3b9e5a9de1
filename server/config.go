package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/internal/budget"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/names"
)

// Role is a job that a process can do.
type Role string

// The roles.
const (
	Meta   Role = "meta"
	Bookie Role = "bookie"
	Broker Role = "broker"
)

// Off is the address of a listener that is not to be opened.
const Off = "off"

const loopback = "127.0.0.1"

// ErrConfig is wrapped by errors that say a Config is wrong in itself.
var ErrConfig = errors.New("bad configuration")

type configError struct{ error }

func (configError) Is(target error) bool { return target == ErrConfig }

func badConfig(format string, args ...any) error { return configError{fmt.Errorf(format, args...)} }

// Config describes a process. Each field is the `varve serve` flag of that name, and
// has that flag's default when it is zero. Port 0 picks a free port.
type Config struct {
	// Roles are those to start. A standalone has all, and takes none here.
	Roles []Role
	// Data is the folder of the meta and bookie roles.
	Data string
	// Memory is the budget of all roles together. Go's own memory limit is the caller's to set.
	Memory int64
	// Meta lists etcd's members as HOST:PORT. Default: this process's meta role, else 127.0.0.1:2379.
	Meta []string
	// Cluster is the name that the cluster must have, or gets if it is new.
	Cluster string

	// These are the listeners' addresses as HOST:PORT, or [Off]. Listen is the broker's, for gRPC.
	HTTPListen, Listen, BookieListen, MetaListen, MetaPeerListen string
	// PulsarListen, if it is unset, takes a free port where Listen does.
	PulsarListen string
	// Bind is the host of each listener whose address is unset or has no host.
	Bind string
	// Advertise is the host by which others reach this process. It is required if a listener takes all addresses.
	Advertise string

	// Journal is the folder of the bookie's journal. Default: one under Data.
	Journal string
	// Rack is the bookie's rack or zone, for placement.
	Rack string
	// DiskLimit bounds the bytes of the bookie's files. Zero means no limit but the disk's.
	DiskLimit int64

	// Name is this etcd member's name among MetaPeers, which maps each member's name to its peer address.
	Name      string
	MetaPeers map[string]string

	// TLSCert and TLSKey name the PEM files of the process's certificate, and TLSCA those CAs that sign
	// the other nodes' and the clients'. All are read again when they change. TLSCA switches authentication on.
	TLSCert, TLSKey, TLSCA string
	// MetaTLSCert, MetaTLSKey and MetaTLSCA stand in for those towards Meta. MetaPlaintext says that it has no TLS.
	MetaTLSCert, MetaTLSKey, MetaTLSCA string
	MetaPlaintext                      bool
	// Insecure allows listeners beyond loopback without authentication, and HTTP requests for any host name.
	Insecure bool

	// TokenKeys, which is --token-key, and JWKS switch authentication by token on, as in [auth.JWTConfig].
	TokenKeys                        []string
	JWKS, TokenIssuer, TokenAudience string
	// Superusers, which is --superuser, are the roles that the default Authorizer allows everything.
	Superusers []string
	// Authenticators are asked before those for tokens and certificates, and switch authentication on.
	Authenticators []auth.Authenticator
	// Authorizer replaces the default, an [auth.ACL].
	Authorizer auth.Authorizer

	// Lease is how long a bookie or a broker counts as alive after it was last heard of.
	Lease time.Duration
	// RepairDelay is how long a bookie may be away before its data is copied anew.
	RepairDelay time.Duration
	// MaxMessageSize limits the bytes of a message's key, value and properties together.
	MaxMessageSize int64
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

func (c *Config) has(role Role) bool { return slices.Contains(c.Roles, role) }

// complete checks the configuration and fills in the defaults that this package acts on.
func (c *Config) complete() error {
	c.Memory, c.Lease, c.Logger = cmp.Or(c.Memory, budget.Default), cmp.Or(c.Lease, etcd.DefaultLease), cmp.Or(c.Logger, slog.Default())
	if err := c.check(); err != nil {
		return err
	}
	if !c.has(Broker) {
		c.HTTPListen = cmp.Or(c.HTTPListen, Off)
	}
	if host, port, _ := net.SplitHostPort(c.Listen); port == "0" {
		c.PulsarListen = cmp.Or(c.PulsarListen, net.JoinHostPort(host, port))
	}
	for _, l := range []struct {
		addr       *string
		flag, port string
		used       bool
		advertised bool
	}{
		{&c.Listen, "--listen", "6660", c.has(Broker), true},
		{&c.PulsarListen, "--pulsar-listen", "6650", c.has(Broker) && c.PulsarListen != Off, true},
		{&c.MetaListen, "--meta-listen", "2379", c.has(Meta) && c.MetaListen != Off, true},
		{&c.MetaPeerListen, "--meta-peer-listen", "2380", c.has(Meta) && len(c.MetaPeers) > 0, false},
		{&c.BookieListen, "--bookie-listen", "3181", c.has(Bookie), true},
		{&c.HTTPListen, "--http-listen", "8080", c.HTTPListen != Off, false},
	} {
		if !l.used {
			*l.addr = ""
			continue
		}
		if *l.addr == Off {
			return badConfig("%s cannot be off, since its role could not be reached: give it a HOST:PORT, or leave the role out", l.flag)
		}
		host, port, err := net.SplitHostPort(cmp.Or(*l.addr, ":"+l.port))
		if err != nil {
			return badConfig("bad %s %q: write it as HOST:PORT", l.flag, *l.addr)
		}
		host = cmp.Or(host, c.Bind, loopback)
		if ip := net.ParseIP(host); l.advertised && c.Advertise == "" && ip.IsUnspecified() {
			return badConfig("%s takes all addresses, so others cannot tell which to use: give --advertise HOST", l.flag)
		}
		*l.addr = net.JoinHostPort(host, port)
	}
	return nil
}

func (c *Config) check() error {
	for _, role := range c.Roles {
		if role != Meta && role != Bookie && role != Broker {
			return badConfig("there is no role %q: choose from meta, bookie and broker", role)
		}
	}
	switch _, _, advertisesPort := net.SplitHostPort(c.Advertise); {
	case len(c.Roles) == 0:
		return badConfig("no role is given: choose from meta, bookie and broker")
	case c.Data == "" && (c.has(Meta) || c.has(Bookie)):
		return badConfig("the meta and bookie roles keep data: give --data DIR")
	case c.Memory < budget.Min:
		return badConfig("a memory budget of %d bytes is too small: give --memory 128MiB or more", c.Memory)
	case c.Lease < time.Second || c.Lease > time.Hour:
		return badConfig("a lease cannot last %v: give --lease from 1s to 1h", c.Lease)
	case c.RepairDelay < 0 || c.DiskLimit < 0:
		return badConfig("--repair-delay and --disk-limit cannot be negative")
	case advertisesPort == nil:
		return badConfig("--advertise %q has a port: give the host alone, since each listener has its own", c.Advertise)
	case c.has(Meta) && len(c.MetaPeers) > 0 && c.MetaPeers[c.Name] == "":
		return badConfig("--name %q is not among --meta-peers: give this member's name in that list", c.Name)
	}
	if err := entry.CheckMessageLimit(c.MaxMessageSize); err != nil {
		return configError{err}
	}
	if err := names.CheckLabel("rack", c.Rack); c.Rack != "" && err != nil {
		return configError{err}
	}
	if c.Cluster != "" {
		if err := names.Check("cluster name", c.Cluster); err != nil {
			return configError{err}
		}
	}
	return nil
}

// bookieHost returns the host by which others reach the process's bookies.
func (c *Config) bookieHost(lay layout) string {
	host := hostOf(c.BookieListen)
	if lay.standalone && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		return host // Advertise is meant for the broker
	}
	return cmp.Or(c.Advertise, host)
}

// advertised returns the address by which others reach a listener at host.
func advertised(host string, l net.Listener) string {
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return net.JoinHostPort(host, port)
}

package geo

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// AddRemote tries each of a remote's addresses, and records it unless one that answers shows a mistake.
func (env *Env) AddRemote(ctx context.Context, req *varvev1.AddRemoteRequest) (*varvev1.AddRemoteResponse, error) {
	if err := env.registry.CheckRemoteName(req.GetCluster()); err != nil {
		return nil, err
	}
	rec := &wire.RemoteRecord{
		Addresses: req.GetAddresses(), Tls: req.GetTls() || req.GetTlsCa()+req.GetTlsCert()+req.GetTlsKey() != "",
		TlsCa: req.GetTlsCa(), TlsCert: req.GetTlsCert(), TlsKey: req.GetTlsKey(), Token: req.GetToken(),
	}
	l, err := newLink(req.GetCluster(), rec)
	if err != nil {
		return nil, err
	}
	defer l.close(&env.running)
	ids, errs := make([]string, len(l.addresses)), make([]error, len(l.addresses))
	var calls errgroup.Group
	for i := range l.addresses {
		calls.Go(func() error {
			ids[i], errs[i] = l.introduce(ctx, i, env.registry.Cluster())
			if errors.Is(errs[i], errSilent) && speaksTLS(ctx, l.addresses[i]) {
				errs[i] = fault.New(fault.Refused, "%s speaks only TLS: %s", l.addresses[i], giveTLS)
			}
			return ctx.Err()
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	resp := &varvev1.AddRemoteResponse{}
	for i, err := range errs {
		switch {
		case fault.KindOf(err) == fault.Unavailable:
			resp.Warnings = append(resp.Warnings, strings.ToValidUTF8(err.Error(), "?"))
		case err != nil:
			return nil, err
		case rec.GetClusterId() != "" && rec.GetClusterId() != ids[i]:
			return nil, fault.New(fault.Refused, "%s is a broker of another cluster than the addresses before it: give those of one cluster", l.addresses[i])
		default:
			rec.ClusterId = ids[i]
		}
	}
	for name, other := range env.registry.Remotes().Records {
		if id := rec.GetClusterId(); id != "" && id == other.Value.GetClusterId() && name != req.GetCluster() {
			return nil, fault.New(fault.Exists, "that cluster is remote %s already: use it by that name", name)
		}
	}
	resp.Remote, err = env.registry.PutRemote(ctx, req.GetCluster(), rec)
	return resp, err
}

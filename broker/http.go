package broker

import (
	"net/http"

	"github.com/varve/varve/broker/internal/grpcapi"
	"github.com/varve/varve/broker/internal/restapi"
	"github.com/varve/varve/internal/access"
)

// PulsarAdmin returns the handler of Pulsar's admin API and HTTP lookup, for all paths under /admin/ and /lookup/.
// It checks credentials and rights as the gRPC API does. After Close it answers 503.
// Unlike package server, it does not turn away requests that web pages make.
func (b *Broker) PulsarAdmin() http.Handler { return b.rest }

// Console returns the handler of the read-only web console, for / and all paths under /console/.
// It checks credentials and rights as the gRPC API does, and also takes a token as the password of basic authentication.
func (b *Broker) Console() http.Handler { return b.console }

func (b *Broker) newREST(api *grpcapi.Server, gate *access.Gate) http.Handler {
	return restapi.New(restapi.Config{
		Conn: api.Local(), AsSender: grpcapi.AsSender, Gate: gate, PulsarURL: b.self.PulsarURL,
		Cluster: b.env.Registry.Cluster().GetName(),
	})
}

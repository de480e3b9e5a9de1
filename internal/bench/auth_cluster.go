package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/caller"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
	"github.com/varve/varve/internal/token"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const (
	authNamespace = "public/default"
	authTopic     = authNamespace + "/bench"
	authPatience  = 30 * time.Second
	// A ledger is deleted once it is closed and consumed, which keeps a bookie well within its limit.
	authLedgerBytes, authDiskLimit = 64 << 20, "2GiB"

	superuserRole, workerRole, strangerRole = "admin", "worker", "stranger"
)

// keyring is the keys and certificates of a group's secured clusters, and the tokens of their callers.
type keyring struct {
	hmacKey, rsaKey string
	files           tlsconf.Files
	tokens          authTokens
}

// authTokens are all empty for a cluster that takes none.
type authTokens struct{ superuser, stranger, worker, workerRSA string }

func newKeyring(g *launch.Group) (k keyring, err error) {
	k.hmacKey, k.rsaKey = g.Path("hmac.key"), g.Path("rsa.key")
	k.files = tlsconf.Files{Cert: g.Path("node.crt"), Key: g.Path("node.key"), CA: g.Path("ca.crt")}
	expires := time.Now().Add(48 * time.Hour)
	ca, err := tlsconf.NewCA(expires)
	if err != nil {
		return k, err
	}
	node, err := ca.Node([]string{"127.0.0.1"}, expires)
	if err != nil {
		return k, err
	}
	sign := func(into *string, key, role string) (err error) {
		*into, err = token.Sign(key, token.Claims{Role: role, Expires: expires})
		return err
	}
	err = errors.Join(
		os.WriteFile(k.files.CA, ca.CertPEM, 0o600), os.WriteFile(k.files.Cert, node.CertPEM, 0o600), os.WriteFile(k.files.Key, node.KeyPEM, 0o600),
		token.Generate(k.hmacKey, token.HMAC), token.Generate(k.rsaKey, token.RSA),
		sign(&k.tokens.superuser, k.hmacKey, superuserRole), sign(&k.tokens.stranger, k.hmacKey, strangerRole),
		sign(&k.tokens.worker, k.hmacKey, workerRole), sign(&k.tokens.workerRSA, k.rsaKey, workerRole),
	)
	return k, err
}

// rival is a running cluster, and a client that has a plain role's grants on it.
type rival struct {
	protection
	broker   *launch.Server
	shown    authTokens
	client   *client.Client
	producer *client.Producer
	conn     *grpc.ClientConn // for the calls that the SDK does not make
	stream   uint64           // labels the messages of the latest turn that published
}

// start leaves it to close to undo a part that it has done.
func (r *rival) start(ctx context.Context, g *launch.Group, program, name string, separate bool, keys keyring) (err error) {
	setup := launch.Setup{Name: name, BookieFlags: []string{"--disk-limit", authDiskLimit}}
	if r.tokens {
		r.shown = keys.tokens
		setup.BrokerFlags = []string{"--token-key", keys.hmacKey, "--token-key", keys.rsaKey + token.PublicSuffix, "--superuser", superuserRole}
	}
	var tls *client.TLS
	if r.tls {
		tls, setup.Flags = &client.TLS{CAFile: keys.files.CA}, []string{"--tls-cert", keys.files.Cert, "--tls-key", keys.files.Key}
	}
	setup.Superuser = client.Config{Token: r.shown.superuser, TLS: tls}
	if separate {
		if r.tls {
			setup.Flags = append(setup.Flags, "--tls-ca", keys.files.CA)
		}
		var brokers launch.Cluster
		if brokers, err = g.StartClusterWith(ctx, program, 1, setup); err == nil {
			r.broker = brokers[0]
		}
	} else {
		r.broker, err = g.StartSingle(ctx, program, setup)
	}
	if err != nil {
		return err
	}
	if err := r.broker.Ask(func(admin *client.Admin) error { return r.prepare(ctx, admin) }); err != nil {
		return err
	}
	if err := r.connect(ctx, tls); err != nil || !r.tokens {
		return err
	}
	return errors.Join(
		r.checkRefusal(ctx, "a token", "", codes.Unauthenticated),
		r.checkRefusal(ctx, "a grant", r.shown.stranger, codes.PermissionDenied),
	)
}

// prepare makes a topic that keeps nothing once it is consumed, and offloads nothing.
func (r *rival) prepare(ctx context.Context, admin *client.Admin) error {
	if _, err := admin.CreateTopic(ctx, &varvev1.CreateTopicRequest{Topic: authTopic}); err != nil {
		return err
	}
	if _, err := admin.CreateSubscription(ctx, &varvev1.CreateSubscriptionRequest{Topic: authTopic, Subscription: defaultTopic}); err != nil {
		return err
	}
	unlimited := new(int64(-1))
	_, err := admin.UpdatePolicy(ctx, &varvev1.UpdatePolicyRequest{Scope: scopeOf(authTopic), Set: &varvev1.Policy{
		RollBytes: new(int64(authLedgerBytes)), RetentionBytes: new(int64(0)), OffloadAfterAgeMillis: unlimited, OffloadAfterBytes: unlimited,
	}})
	if err != nil || !r.tokens {
		return err
	}
	_, err = admin.Grant(ctx, &varvev1.GrantRequest{
		Scope: &varvev1.Scope{Scope: &varvev1.Scope_Namespace{Namespace: authNamespace}}, Role: workerRole,
		Permissions: []varvev1.Permission{varvev1.Permission_PERMISSION_PRODUCE, varvev1.Permission_PERMISSION_CONSUME},
	})
	return err
}

func (r *rival) connect(ctx context.Context, tls *client.TLS) error {
	credentials, err := caller.New(caller.Config{TLS: (*caller.TLS)(tls)})
	if err != nil {
		return err
	}
	if r.conn, err = rpc.Dial(r.broker.Addr, credentials.Transport(nil)); err != nil {
		return err
	}
	if r.client, err = client.New(client.Config{Servers: []string{r.broker.Addr}, Token: r.shown.worker, TLS: tls}); err != nil {
		return err
	}
	r.producer, err = r.client.NewProducer(ctx, authTopic, client.ProducerConfig{})
	return err
}

// checkRefusal makes each of the calls that are measured, past the SDK, whose lookup would be refused first.
func (r *rival) checkRefusal(ctx context.Context, lacking, shown string, want codes.Code) error {
	ctx, cancel := context.WithTimeout(caller.Show(ctx, shown), authPatience)
	defer cancel()
	log := varvev1.NewLogServiceClient(r.conn)
	_, published := log.Publish(ctx, &varvev1.PublishRequest{Topic: authTopic, Messages: []*varvev1.Message{{}}})
	for call, err := range map[string]error{
		"Publish": published,
		"Produce": firstAnswer(ctx, log.Produce, &varvev1.ProduceRequest{Request: &varvev1.ProduceRequest_Open_{
			Open: &varvev1.ProduceRequest_Open{Topic: authTopic},
		}}),
		"Consume": firstAnswer(ctx, varvev1.NewConsumeServiceClient(r.conn).Consume, &varvev1.ConsumeRequest{
			Open: &varvev1.ConsumeRequest_Open{Topic: authTopic, Subscription: defaultTopic},
		}),
	} {
		if got := status.Convert(err); got.Code() != want {
			return fmt.Errorf("it answers %s from a caller without %s with %v %q, and not with %v, so its figures would mean nothing", call, lacking, got.Code(), got.Message(), want)
		}
	}
	return nil
}

func firstAnswer[Req, Resp any](ctx context.Context, open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Req, Resp], error), req *Req) error {
	stream, err := open(ctx)
	if err == nil {
		_ = stream.Send(req) // Recv has the broker's reason
		_, err = stream.Recv()
	}
	return err
}

func (r *rival) close() {
	if r.client != nil {
		_ = r.client.Close() // all that was sent has been consumed, or the run has failed
	}
	if r.conn != nil {
		_ = r.conn.Close()
	}
}

package pulsarapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/varve/varve/auth"
	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/broker/internal/permit"
	"github.com/varve/varve/internal/access"
	"github.com/varve/varve/internal/lobby"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/pulsar"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
)

const (
	serverVersion = "Varve"
	protocol      = 20
	// greetTime is how long a client has for its TLS handshake and its Connect.
	greetTime = 10 * time.Second
	// A client is asked for new credentials this long before they expire, and again after each half of what is left.
	firstChallenge, lastChallenge = 30 * time.Second, 100 * time.Millisecond
)

var goVersion = regexp.MustCompile(`^Pulsar[ -]Go`)

// client is what a Connect says of its sender.
type client struct {
	refreshes bool
	// These are for the places where one of Pulsar's clients needs another answer than the rest. Python's and Node's are C++'s.
	isGo, isCPP bool
	// isJava says that it can be told of a topic's end. Others drop the connection on that.
	isJava bool
}

// session is who is behind a connection, and the rights that its producers and consumers rest on.
type session struct {
	identity sync.Mutex
	caller   access.Caller
	method   string
	rights   map[*right]struct{}
	renewed  chan struct{}
}

type right struct {
	need    access.Need
	end     func(error)
	release func()
}

// greet takes the Connect, and answers it.
func (c *conn) greet() error {
	c.rights, c.renewed = map[*right]struct{}{}, make(chan struct{}, 1)
	late := time.AfterFunc(greetTime, func() { c.hangUp(errSilent) })
	defer late.Stop()
	f, err := c.read(rpc.MaxHeaders)
	if err != nil {
		return err
	}
	defer c.release(f)
	connect := f.GetConnect()
	if connect == nil {
		return fmt.Errorf("%w: the first command is no Connect", pulsar.ErrMalformed)
	}
	version := connect.GetClientVersion()
	c.client = client{refreshes: connect.GetFeatures().GetAuthRefresh(), isGo: goVersion.MatchString(version)}
	c.client.isJava, c.client.isCPP = strings.HasPrefix(version, "Pulsar-Java"), strings.HasPrefix(version, "Pulsar-CPP")
	c.method = connect.GetAuthMethod()
	c.caller, err = c.identify(c.method, connect.GetCredentials())
	switch {
	case err != nil:
	case connect.OriginalRole != nil && !c.caller.Trusted():
		err = fault.New(fault.Unauthenticated, "a proxy cannot speak for another role: connect to the brokers directly")
	case !lobby.Admit(c.socket.RemoteAddr()):
		return errSilent
	}
	if err != nil {
		c.fail(noRequest, err)
		return err
	}
	c.send(&pulsar.Command_Connected{Connected: &pulsar.Connected{
		ServerVersion: new(serverVersion), Protocol: new(min(connect.GetProtocol(), protocol)), MaxMessageSize: new(int32(c.env.MaxMessageSize)),
		Features: &pulsar.Connected_Features{CountWithoutCreating: new(true)},
	}})
	return nil
}

func (c *conn) identify(method string, data []byte) (access.Caller, error) {
	var shown auth.Credentials
	if secured, ok := c.socket.(*tls.Conn); ok {
		shown.Certificate = tlsconf.Verified(new(secured.ConnectionState()))
	}
	switch method {
	case "token":
		shown.Token = strings.TrimSpace(string(data))
	case "", "none", "tls":
	default:
		if !c.desk.Gate.Open() {
			return access.Caller{}, fault.New(fault.Unauthenticated, "authentication by %.40q is not supported: use a token or a TLS certificate", method)
		}
	}
	return c.desk.Gate.Identify(c.ctx, shown)
}

func (c *conn) who() access.Caller {
	c.identity.Lock()
	defer c.identity.Unlock()
	return c.caller
}

// check is asked with the request of the gRPC API that does the same.
func (c *conn) check(ctx context.Context, req proto.Message) (*access.Need, error) {
	need, err := c.desk.Check(ctx, c.who(), req)
	if errors.Is(err, access.ErrUnauthenticated) {
		time.AfterFunc(lastWords, func() { c.hangUp(err) }) // the client gets no further with these credentials
	}
	return need, err
}

// logged checks an administrative request, carries it out and logs it.
func (c *conn) logged(ctx context.Context, req proto.Message, do func() error) error {
	from := c.socket.RemoteAddr().String()
	if _, err := c.check(ctx, req); err != nil {
		c.audit.Refused(c.who(), from, req, permit.OutcomeOf(err))
		return err
	}
	err := do()
	c.audit.Allowed(c.who(), from, req, permit.OutcomeOf(err))
	return err
}

// hold calls end, which must not block, if a right is lost before release is called. Bad credentials end the connection.
func (c *conn) hold(need *access.Need, end func(error)) (release func()) {
	if need == nil {
		return func() {}
	}
	r := &right{need: *need, end: func(why error) {
		if end(why); errors.Is(why, access.ErrUnauthenticated) {
			c.hangUp(why)
		}
	}}
	c.identity.Lock()
	defer c.identity.Unlock()
	c.rights[r], r.release = struct{}{}, c.desk.Gate.Hold(c.caller, r.need, r.end)
	return func() {
		c.identity.Lock()
		defer c.identity.Unlock()
		delete(c.rights, r)
		r.release()
	}
}

// renew takes new credentials of the same role.
func (c *conn) renew(response *pulsar.Auth) {
	now, err := c.identify(c.method, response.GetData().GetData())
	if err == nil && now.Role() != c.who().Role() {
		err = fault.New(fault.Unauthenticated, "the new credentials are of another role: connect again")
	}
	if errors.Is(err, auth.ErrUnavailable) {
		return // the next challenge may fare better
	}
	if err != nil {
		c.fail(noRequest, err)
		c.hangUp(err)
		return
	}
	c.identity.Lock()
	defer c.identity.Unlock()
	if now.Expires().Equal(c.caller.Expires()) {
		return
	}
	c.caller = now
	for r := range c.rights {
		r.release()
		r.release = c.desk.Gate.Hold(now, r.need, r.end)
	}
	nap.Wake(c.renewed)
}

// mindExpiry asks for new credentials while there is time, and ends the connection when there is none.
func (c *conn) mindExpiry() {
	for expires := c.who().Expires(); !expires.IsZero(); expires = c.who().Expires() {
		left := time.Until(expires)
		if left <= 0 {
			c.hangUp(fmt.Errorf("%w: the credentials have expired", access.ErrUnauthenticated))
			return
		}
		wait, asks := left, c.client.refreshes && left > 2*lastChallenge
		if asks {
			wait = max(left-firstChallenge, left/2)
		}
		select {
		case <-time.After(wait):
			if asks {
				c.send(&pulsar.Command_Challenge{Challenge: &pulsar.Auth{
					Version: new(serverVersion), Protocol: new(int32(protocol)), Data: &pulsar.Auth_Data{Method: &c.method, Data: []byte("PulsarAuthRefresh")},
				}})
			}
		case <-c.renewed:
		case <-c.ctx.Done():
			return
		}
	}
}

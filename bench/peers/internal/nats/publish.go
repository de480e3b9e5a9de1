package nats

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

const (
	window = 8192
	// stint is how many messages in a row go to one stream, so that they can share a sync.
	stint = 256
)

// publisher takes the streams in turn.
type publisher struct {
	connections
	streams []load.Publisher
	sent    int
}

func (l streams) Publisher(ctx context.Context, pace system.Pace) (system.Publisher, error) {
	waiting := &unanswered{done: map[*nats.Msg]func(client.MessageID, error){}}
	all, err := l.connectAll(
		jetstream.WithPublishAsyncMaxPending(2*window), // never reached: the driver keeps the window
		jetstream.WithPublishAsyncAckHandler(func(_ jetstream.JetStream, m *nats.Msg, _ *jetstream.PubAck) { waiting.settle(m, nil) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, m *nats.Msg, err error) { waiting.settle(m, err) }),
	)
	if err != nil {
		return nil, err
	}
	p := &publisher{connections: all, streams: make([]load.Publisher, len(l.names))}
	for i, name := range l.names {
		info, err := l.settled(ctx, name)
		switch {
		case err != nil:
		case pace == system.Saturating:
			p.streams[i], err = newBatcher(all[info.Cluster.Leader].Conn(), name, window/len(l.names))
		default:
			p.streams[i] = asyncSender{all[info.Cluster.Leader], name, waiting}
		}
		if err != nil {
			all.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *publisher) SendAsync(ctx context.Context, m client.Message, done func(client.MessageID, error)) error {
	stream := p.streams[p.sent/stint%len(p.streams)]
	p.sent++
	return stream.SendAsync(ctx, m, done)
}

func (p *publisher) Flush(ctx context.Context) error {
	for _, stream := range p.streams {
		if err := stream.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (*publisher) Window() int { return window }

// asyncSender has each message acknowledged. It makes no copy of its own: the connection
// has copied a payload when the publish returns, and without retries nothing reads it again.
type asyncSender struct {
	js      jetstream.JetStream
	stream  string
	waiting *unanswered
}

var noRetry = []jetstream.PublishOpt{jetstream.WithRetryAttempts(0)}

func (s asyncSender) SendAsync(_ context.Context, m client.Message, done func(client.MessageID, error)) error {
	msg := &nats.Msg{Subject: s.stream, Data: m.Value}
	s.waiting.add(msg, done)
	_, err := s.js.PublishMsgAsync(msg, noRetry...)
	return err
}

func (asyncSender) Flush(context.Context) error { return nil }

// unanswered holds the callbacks of the messages in flight.
type unanswered struct {
	mu   sync.Mutex
	done map[*nats.Msg]func(client.MessageID, error)
}

func (u *unanswered) add(m *nats.Msg, done func(client.MessageID, error)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.done[m] = done
}

func (u *unanswered) settle(m *nats.Msg, err error) {
	u.mu.Lock()
	done := u.done[m]
	delete(u.done, m)
	u.mu.Unlock()
	if done != nil {
		done(client.MessageID{}, err)
	}
}

// Package sdk fits Varve's Go SDK to package load. A [client.Producer] is a [load.Publisher] as it is.
package sdk

import (
	"context"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/bench/load"
)

var _ load.Publisher = (*client.Producer)(nil)

// Subscriber makes a consumer a [load.Subscriber]. The consumer stays the caller's to close.
type Subscriber struct{ *client.Consumer }

// Receive acknowledges each message on its own, as an application would, and does not wait for that to be durable.
func (s Subscriber) Receive(ctx context.Context, deliver func(partition int, payload []byte)) error {
	for {
		d, err := s.Next(ctx)
		if err == nil {
			deliver(d.ID.Partition, d.Value)
			err = s.Ack(d)
		}
		if err != nil {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return err
		}
	}
}

// Order returns what a type of subscription promises.
func Order(kind client.SubscriptionType) load.Order {
	switch kind {
	case client.Shared:
		return load.Unordered
	case client.KeyShared:
		return load.ByKey
	}
	return load.ByPartition
}

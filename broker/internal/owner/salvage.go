package owner

import (
	"context"

	"github.com/varve/varve/broker/internal/partition"
	"github.com/varve/varve/broker/internal/registry"
	"github.com/varve/varve/internal/etcd"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// Salvage loads a partition anew, after partition.Salvage. It returns what was lost, also with an error.
func (t *Table) Salvage(ctx context.Context, topic registry.Topic, p int) ([]*varvev1.Loss, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, err := t.reach(ctx, topic, p)
	if err != nil {
		return nil, err
	}
	result := make(chan []*varvev1.Loss, 1)
	t.load(s, func(guard etcd.Txn) error {
		losses, err := partition.Salvage(t.ctx, t.env, topic, p, guard)
		result <- losses
		return err
	}, nil)
	if err = t.settle(ctx, s); err == nil {
		err = s.err
	}
	select {
	case losses := <-result:
		return losses, err
	default:
		return nil, err
	}
}

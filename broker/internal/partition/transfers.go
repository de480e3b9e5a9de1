package partition

import (
	"context"
	"sync"

	"github.com/varve/varve/internal/objstore"
)

// transferBytes is the memory of one upload, or of one segment being verified.
const transferBytes = objstore.UploadMemory + 2*readBytes

// Transfers limits how many segments a broker writes or verifies at a time. Each kind of transfer can
// always run one, beyond the budget if need be, so that a store which hangs or a low rate holds up only its own kind.
type Transfers struct {
	common chan struct{}

	mu  sync.Mutex
	own map[transferKind]chan struct{}
}

type transferKind struct {
	store            string
	paced, verifying bool
}

// NewTransfers returns as many places as fit in some memory, if all are of one kind.
func NewTransfers(memory int64) *Transfers {
	return &Transfers{common: make(chan struct{}, max(memory/transferBytes-1, 0)), own: map[transferKind]chan struct{}{}}
}

// begin waits for a place, which end gives up.
func (t *Transfers) begin(ctx context.Context, kind transferKind) (end func(), err error) {
	t.mu.Lock()
	if t.own[kind] == nil {
		t.own[kind] = make(chan struct{}, 1)
	}
	own := t.own[kind]
	t.mu.Unlock()
	select {
	case own <- struct{}{}:
		return func() { <-own }, nil
	case t.common <- struct{}{}:
		return func() { <-t.common }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Used returns the memory of the transfers under way.
func (t *Transfers) Used() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := len(t.common)
	for _, own := range t.own {
		n += len(own)
	}
	return int64(n) * transferBytes
}

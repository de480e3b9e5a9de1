package node

import (
	"errors"
	"sync"

	"google.golang.org/grpc"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/wire"
)

// maxResults is how many results may be queued before a stream stops taking entries.
const maxResults = 4096

type result struct {
	ledger, id int64
	refusal    error
}

// results syncs and answers for one stream, so that a peer that does not read holds up only itself.
type results struct {
	store    *store.Store
	stream   grpc.ServerStream
	response wire.AddResponse

	mu       sync.Mutex
	changed  sync.Cond
	queue    []result
	ticket   store.Ticket // covers the queue
	finished bool
}

func newResults(s *store.Store, stream grpc.ServerStream) *results {
	r := &results{store: s, stream: stream}
	r.changed.L = &r.mu
	return r
}

// push queues a result. It is sent after the next wake at the latest.
func (r *results) push(e entry.Entry, ticket store.Ticket, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) >= maxResults {
		r.changed.Broadcast()
		r.changed.Wait()
	}
	r.queue = append(r.queue, result{ledger: e.Ledger(), id: e.ID(), refusal: refusal})
	r.ticket = max(r.ticket, ticket)
}

func (r *results) wake() { r.changed.Broadcast() }

// finish makes run return once it has sent what is queued.
func (r *results) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	r.changed.Broadcast()
}

func (r *results) run() {
	var group []result
	for {
		r.mu.Lock()
		for len(r.queue) == 0 && !r.finished {
			r.changed.Wait()
		}
		group, r.queue = r.queue, group[:0]
		ticket := r.ticket
		r.changed.Broadcast()
		r.mu.Unlock()
		if len(group) == 0 {
			return
		}
		r.send(group, r.store.Sync(ticket))
	}
}

func (r *results) send(group []result, syncErr error) {
	out := r.response.Results[:cap(r.response.Results)]
	for len(out) < len(group) {
		out = append(out, nil)
	}
	for i, res := range group {
		if out[i] == nil {
			out[i] = new(wire.AddResult)
		}
		m := out[i]
		m.Ledger, m.Entry, m.Status, m.Reason = res.ledger, res.id, wire.AddResult_STATUS_UNSPECIFIED, ""
		switch {
		case errors.Is(res.refusal, store.ErrFenced):
			m.Status, m.Reason = wire.AddResult_STATUS_FENCED, res.refusal.Error()
		case res.refusal != nil:
			m.Reason = res.refusal.Error()
		case syncErr != nil:
			m.Reason = syncErr.Error()
		default:
			m.Status = wire.AddResult_STATUS_SYNCED
		}
	}
	r.response.Results = out[:len(group)]
	_ = r.stream.SendMsg(&r.response) // a failure ends the call, which the receiving side then sees
}

package node

import (
	"errors"
	"io"
	"sync"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/wire"
)

// maxResults is how many results may be queued before a stream stops taking entries.
const maxResults = 4096

type result struct {
	ledger, id int64
	refusal    error
}

// results syncs and answers for one connection, so that a peer that does not read holds up only itself.
type results struct {
	store *store.Store
	conn  io.Writer
	end   func() // ends the connection

	mu       sync.Mutex
	changed  sync.Cond
	queue    []result
	ticket   store.Ticket // covers the queue
	sending  bool
	finished bool

	// These belong to whoever is sending.
	group    []result
	response wire.AddResponse
}

func newResults(s *store.Store, conn io.Writer, end func()) *results {
	r := &results{store: s, conn: conn, end: end}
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

// flush is wake for a caller that can wait for a sync. It does the work itself, unless that is under way.
func (r *results) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sending || len(r.queue) == 0 {
		return
	}
	if r.sendQueue(); len(r.queue) > 0 {
		r.changed.Broadcast()
	}
}

// finish makes run return once it has sent what is queued.
func (r *results) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	r.changed.Broadcast()
}

func (r *results) run() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		switch {
		case len(r.queue) > 0 && !r.sending:
			r.sendQueue()
		case r.finished:
			return
		default:
			r.changed.Wait()
		}
	}
}

// sendQueue needs mu, and lets go of it meanwhile.
func (r *results) sendQueue() {
	if len(r.queue) >= maxResults {
		r.changed.Broadcast()
	}
	r.group, r.queue, r.sending = r.queue, r.group[:0], true
	ticket := r.ticket
	r.mu.Unlock()
	r.send(r.group, r.store.Sync(ticket))
	r.mu.Lock()
	r.sending = false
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
	if mesh.WriteFrame(r.conn, &r.response) != nil {
		r.end()
	}
}

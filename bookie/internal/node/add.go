package node

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/pool"
)

const (
	// admissionPatience is how long one ledger's admission may hold up a stream,
	// which it does only once waiting entries have taken all of their memory.
	admissionPatience = time.Second
	waitingOverhead   = 128

	// addBuffer gathers small entries. Most of a large one is read past it.
	addBuffer = 64 << 10
	// smallBurst is the most that is synced by the goroutine that received it. That spares it a
	// hand-off, while more is better synced by another, so that the next is received meanwhile.
	smallBurst = 32 << 10
)

var errAdmissionSlow = errors.New("etcd has not yet said whether the ledger is open, and too many entries wait for that")

// addStream serves one broker's connection for adds. One goroutine stores entries, and
// results syncs and answers. One ledger's results are in the order of its entries.
type addStream struct {
	*Node
	call    context.Context
	results *results

	order      sync.Mutex // held to store or refuse an entry
	lines      map[int64]*line
	admissions sync.WaitGroup
}

// line holds the entries that wait for one ledger's admission.
type line struct {
	record *record
	adds   []add
}

type add struct {
	entry   entry.Entry // if it is invalid, only its header
	invalid error
}

func (a add) cost() int64 { return int64(len(a.entry)) + waitingOverhead }

// serveAdds returns once the connection has ended, and has it closed.
func (n *Node) serveAdds(conn net.Conn) {
	ctx, cancel := context.WithCancel(n.adding)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // nothing is owed to a connection that has ended
	a := &addStream{Node: n, call: ctx, results: newResults(n.store, conn, cancel), lines: map[int64]*line{}}
	var sender sync.WaitGroup
	sender.Go(a.results.run)
	if err := a.receive(conn); errors.Is(err, entry.ErrCorrupt) {
		n.log.Warn("a broker sent what is no entry, so its connection ends", "from", conn.RemoteAddr(), "cause", err)
	}
	a.admissions.Wait()
	a.results.finish()
	sender.Wait()
}

func (a *addStream) receive(conn io.Reader) error {
	in := bufio.NewReaderSize(conn, addBuffer)
	for burst := 0; ; {
		header, err := in.Peek(entry.HeaderSize)
		if err != nil {
			return err
		}
		size, err := entry.Size(header)
		if err != nil {
			return err
		}
		if burst > 0 && in.Buffered() < size { // the next read may wait
			a.results.wake()
		}
		if err := a.receiveEntry(in, size); err != nil {
			return err
		}
		switch burst += size; {
		case in.Buffered() >= entry.HeaderSize:
			continue
		// TLS hands out one record at a time, so more may be waiting that should share the sync.
		case burst <= smallBurst && a.peering.TLS == nil:
			a.results.flush()
		default:
			a.results.wake()
		}
		burst = 0
	}
}

func (a *addStream) receiveEntry(in *bufio.Reader, size int) error {
	b := pool.Borrow(size)
	defer pool.GiveBack(b)
	if _, err := io.ReadFull(in, *b); err != nil {
		return err
	}
	e, invalid := entry.Parse(*b)
	if invalid != nil {
		e = (*b)[:entry.HeaderSize]
	}
	a.take(add{entry: e, invalid: invalid})
	return nil
}

func (a *addStream) take(next add) {
	ledger := next.entry.Ledger()
	a.order.Lock()
	defer a.order.Unlock()
	l := a.lines[ledger]
	if l == nil {
		if next.invalid != nil {
			a.results.push(next.entry, 0, next.invalid)
			return
		}
		r := a.ledgers.lookUp(ledger)
		if r.isDecided() {
			a.settle(next, r, r.refusal)
			return
		}
		l = &line{record: r}
		a.lines[ledger] = l
		a.admissions.Go(func() { a.await(ledger, l) })
	}

	reserved := a.reserve(next.cost(), l.record)
	switch {
	case reserved && a.lines[ledger] == l:
		next.entry = bytes.Clone(next.entry)
		l.adds = append(l.adds, next)
		return
	case reserved:
		a.waiting.Release(next.cost())
	}
	refusal := errAdmissionSlow
	if l.record.isDecided() {
		refusal = l.record.refusal
	}
	a.drain(l, refusal)
	a.settle(next, l.record, refusal)
}

// reserve takes memory for an entry to wait in. It lets go of the order while it waits.
func (a *addStream) reserve(size int64, r *record) bool {
	if a.waiting.TryAcquire(size) {
		return true
	}
	a.order.Unlock()
	defer a.order.Lock()
	a.results.wake()
	ctx, cancel := context.WithDeadline(a.call, r.since.Add(admissionPatience))
	defer cancel()
	go func() {
		select {
		case <-r.decided:
			cancel()
		case <-ctx.Done():
		}
	}()
	return a.waiting.Acquire(ctx, size) == nil
}

func (a *addStream) await(ledger int64, l *line) {
	<-l.record.decided
	a.order.Lock()
	defer a.order.Unlock()
	delete(a.lines, ledger)
	a.drain(l, l.record.refusal)
	a.results.wake()
}

func (a *addStream) drain(l *line, refusal error) {
	for _, waited := range l.adds {
		a.settle(waited, l.record, refusal)
		a.waiting.Release(waited.cost())
	}
	l.adds = nil
}

func (a *addStream) settle(next add, r *record, refusal error) {
	var ticket store.Ticket
	if next.invalid != nil {
		refusal = next.invalid
	}
	if refusal == nil {
		ticket, refusal = a.store.Add(next.entry, &r.fenced)
	}
	a.results.push(next.entry, ticket, refusal)
}

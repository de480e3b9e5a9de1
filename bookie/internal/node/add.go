package node

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/bookie/internal/store"
	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/wire"
)

const (
	// admissionPatience is how long one ledger's admission may hold up a stream,
	// which it does only once waiting entries have taken all of their memory.
	admissionPatience = time.Second
	waitingOverhead   = 128
)

var errAdmissionSlow = errors.New("etcd has not yet said whether the ledger is open, and too many entries wait for that")

// addStream serves one Add call. The handler's goroutine stores entries, and that of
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

func (s *service) Add(stream grpc.BidiStreamingServer[wire.AddRequest, wire.AddResponse]) error {
	a := &addStream{Node: s.Node, call: stream.Context(), results: newResults(s.store, stream), lines: map[int64]*line{}}
	var sender sync.WaitGroup
	sender.Go(a.results.run)
	err := a.receive(stream)
	a.admissions.Wait()
	a.results.finish()
	sender.Wait()
	return err
}

func (a *addStream) receive(stream grpc.ServerStream) error {
	var req wire.AddRequest
	frame := rpc.Borrowed{Message: &req}
	for {
		err := stream.RecvMsg(&frame)
		if err == nil {
			err = a.takeFrame(&req)
		}
		clear(req.Entries)
		req.Bookie, req.Entries = "", req.Entries[:0]
		frame.Release()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (a *addStream) takeFrame(req *wire.AddRequest) error {
	if err := a.checkAddressee(req.GetBookie()); err != nil {
		return err
	}
	defer a.results.wake()
	for _, b := range req.GetEntries() {
		if len(b) < entry.HeaderSize {
			return status.Errorf(codes.InvalidArgument, "%d bytes are too few for an entry", len(b))
		}
		e, invalid := entry.Parse(b)
		if invalid != nil {
			e = b[:entry.HeaderSize]
		}
		a.take(add{entry: e, invalid: invalid})
	}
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

package ledger

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/gammazero/deque"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/mesh"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// sendBuffer gathers small entries. A large one is written past it.
	sendBuffer = 64 << 10
	// atOnce is the size of the largest entry that its writer sends itself, to a bookie that owes nothing. The
	// socket is empty then, and takes that much without waiting. It spares the entry the waking of a goroutine.
	atOnce = 4 << 10

	// Stalls are counted in ticks, not by the clock, so that a pause of this process is not blamed on bookies.
	linkTick = 250 * time.Millisecond
	// silentTicks is how long a bookie may owe answers and give none.
	silentTicks = 8
	// lateTicks is how long a bookie may owe any one answer.
	lateTicks = 40

	probePause = 100 * time.Millisecond
	// probeTimeout is what an add gets, or a bookie could be too slow to return and yet quick enough to stay.
	probeTimeout = silentTicks * linkTick
)

// link is the connection to one bookie. All ledgers' adds share one stream, a bare
// connection of its own, so that reads never queue before them.
//
// Every add that enqueue accepts is reported to its writer exactly once, with no lock
// of the link held. When the stream breaks or stalls, all adds fail, and the link
// refuses more until the bookie passes a probe. The adds that it holds are bounded
// by the memory that their writers reserved for them.
type link struct {
	endpoint
	id    string
	log   *slog.Logger
	dial  dialer
	conn  *grpc.ClientConn
	calls wire.BookieServiceClient
	ctx   context.Context
	stop  context.CancelFunc
	wake  chan struct{}
	// shunnedAt is when a read last found the bookie slow or absent.
	shunnedAt nap.Stamp

	// sending is held to take adds from unsent and write them, which keeps them in order. It comes before mu.
	sending sync.Mutex
	out     *bufio.Writer // nil between streams

	mu       sync.Mutex
	cause    error // why the link is down; nil while it is up
	unsent   deque.Deque[*add]
	sent     deque.Deque[*add] // oldest first; the first is unanswered
	awaiting map[addKey][]*add // more than one if an entry was sent again
	ticks    int
	heardAt  int // the tick of the last answer, or of the first add after a lull
}

type addKey struct{ ledger, entry int64 }

type add struct {
	key  addKey
	held *heldEntry // nil once answered
	tick int
}

func newLink(ctx context.Context, id string, at endpoint, peering mesh.Peering, log *slog.Logger) (*link, error) {
	l := &link{id: id, endpoint: at, log: log, wake: make(chan struct{}, 1), awaiting: map[addKey][]*add{}}
	l.dial = at.dialer(peering, log.With("bookie", id))
	var err error
	if l.conn, err = l.dial.calls(); err != nil {
		return nil, l.blame(err)
	}
	l.calls = wire.NewBookieServiceClient(l.conn)
	l.ctx, l.stop = context.WithCancel(ctx)
	return l, nil
}

// blame words an error as this bookie's. The result wraps nothing: a bookie's time-out is not the caller's.
func (l *link) blame(err error) error {
	return fmt.Errorf("bookie %s at %s: %s", l.id, l.addr, status.Convert(err).Message())
}

// fault returns why the link is down, or nil.
func (l *link) fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// enqueue takes an add. If the caller offers to, it may be told that it must call sendNow.
func (l *link) enqueue(h *heldEntry, offers bool) (mustSend bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		return false, l.cause
	}
	if l.unsent.Len()+l.sent.Len() == 0 {
		l.heardAt = l.ticks
		mustSend = offers && len(h.entry) <= atOnce
	}
	l.unsent.PushBack(&add{key: addKey{h.entry.Ledger(), h.entry.ID()}, held: h, tick: l.ticks})
	if !mustSend {
		nap.Wake(l.wake)
	}
	return mustSend, nil
}

// sendNow sends the first add, unless that might have to wait. Then it is left to the stream's goroutine.
func (l *link) sendNow() {
	if !l.sending.TryLock() {
		nap.Wake(l.wake)
		return
	}
	defer l.sending.Unlock()
	if l.out == nil { // the next stream begins by sending
		return
	}
	l.mu.Lock()
	var e entry.Entry
	if l.sent.Len() == 0 && l.unsent.Len() > 0 && len(l.unsent.Front().held.entry) <= atOnce {
		e = l.takeUnsent()
	}
	l.mu.Unlock()
	_, _ = l.out.Write(e) // Flush returns its error
	if l.out.Flush() != nil || e == nil {
		nap.Wake(l.wake)
	}
}

// run keeps the link going until it is stopped, or is down and no longer wanted.
func (l *link) run(wanted func() bool) {
	defer func() {
		l.stop()
		_ = l.conn.Close() // fails only when closed twice
	}()
	for {
		cause := l.blame(l.stream())
		if owed := l.failAll(cause); owed > 0 && l.ctx.Err() == nil {
			l.log.Warn("a bookie stopped taking entries", "cause", cause)
		}
		if !l.awaitRecovery(wanted) {
			return
		}
	}
}

// stream serves adds until the stream breaks or stalls, and returns why.
func (l *link) stream() error {
	ctx, cancel := context.WithCancelCause(l.ctx)
	var halves sync.WaitGroup
	defer halves.Wait()
	defer cancel(nil)
	halves.Go(func() {
		conn, err := l.dial.adds(ctx, l.id)
		if err != nil {
			cancel(err)
			return
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() }) // what it has not sent is failed
		halves.Go(func() { cancel(l.send(ctx, conn)) })
		cancel(l.receive(conn))
	})
	ticker := time.NewTicker(linkTick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			if err := l.tick(); err != nil {
				return err
			}
		}
	}
}

func (l *link) tick() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ticks++
	switch {
	case l.unsent.Len()+l.sent.Len() > 0 && l.ticks-l.heardAt > silentTicks:
		return fmt.Errorf("it has answered nothing for %v", silentTicks*linkTick)
	case l.sent.Len() > 0 && l.ticks-l.sent.Front().tick > lateTicks:
		return fmt.Errorf("it is more than %v behind", lateTicks*linkTick)
	}
	return nil
}

func (l *link) send(ctx context.Context, conn net.Conn) error {
	l.sendTo(bufio.NewWriterSize(conn, sendBuffer))
	defer l.sendTo(nil)
	for {
		if err := l.sendUnsent(); err != nil {
			return err
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return nil
		}
	}
}

func (l *link) sendTo(out *bufio.Writer) {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.out = out
}

func (l *link) sendUnsent() error {
	l.sending.Lock()
	defer l.sending.Unlock()
	for {
		l.mu.Lock()
		e := l.takeUnsent()
		l.mu.Unlock()
		if e == nil {
			return l.out.Flush()
		}
		if _, err := l.out.Write(e); err != nil {
			return err
		}
	}
}

// takeUnsent books the next add as sent, and returns its entry, or nil. It needs sending and mu.
func (l *link) takeUnsent() entry.Entry {
	if l.unsent.Len() == 0 {
		return nil
	}
	a := l.unsent.PopFront()
	l.sent.PushBack(a)
	l.awaiting[a.key] = append(l.awaiting[a.key], a)
	return a.held.entry
}

func (l *link) receive(conn net.Conn) error {
	for in := bufio.NewReader(conn); ; {
		var resp wire.AddResponse
		if err := mesh.ReadFrame(in, &resp, entry.MaxFrame); err != nil {
			return err
		}
		for _, result := range resp.GetResults() {
			h := l.settle(addKey{result.GetLedger(), result.GetEntry()})
			if h == nil {
				return fmt.Errorf("it answered for entry %d of ledger %d unasked", result.GetEntry(), result.GetLedger())
			}
			var err error
			switch result.GetStatus() {
			case wire.AddResult_STATUS_SYNCED:
			case wire.AddResult_STATUS_FENCED:
				err = ErrFenced
			default:
				err = l.blame(errors.New(result.GetReason()))
			}
			h.writer.answered(l.id, h, err)
		}
	}
}

// settle takes the oldest add of an entry off the books.
func (l *link) settle(key addKey) *heldEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	adds := l.awaiting[key]
	if len(adds) == 0 {
		return nil
	}
	if l.awaiting[key] = adds[1:]; len(adds) == 1 {
		delete(l.awaiting, key)
	}
	h := adds[0].held
	adds[0].held = nil
	for l.sent.Len() > 0 && l.sent.Front().held == nil {
		l.sent.PopFront()
	}
	l.heardAt = l.ticks
	return h
}

// failAll takes the link down, and returns the number of adds that it owed.
func (l *link) failAll(cause error) (owed int) {
	l.mu.Lock()
	l.cause = cause
	adds := l.unsent.AppendToSlice(l.sent.AppendToSlice(nil))
	l.sent, l.unsent = deque.Deque[*add]{}, deque.Deque[*add]{}
	clear(l.awaiting)
	l.mu.Unlock()
	for _, a := range adds {
		if a.held != nil {
			a.held.writer.answered(l.id, a.held, cause)
			owed++
		}
	}
	return owed
}

// awaitRecovery probes the bookie until it syncs promptly, and then brings the link up.
func (l *link) awaitRecovery(wanted func() bool) bool {
	for {
		if nap.For(l.ctx, probePause) != nil {
			return false
		}
		if !wanted() {
			return false
		}
		ctx, cancel := context.WithTimeout(l.ctx, probeTimeout)
		_, err := l.calls.Probe(ctx, &wire.ProbeRequest{Bookie: l.id})
		cancel()
		if err == nil {
			l.mu.Lock()
			l.cause = nil
			l.mu.Unlock()
			return true
		}
	}
}

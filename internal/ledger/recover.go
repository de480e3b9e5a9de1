package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

const (
	// recoveryTimeout bounds each of recovery's calls to a bookie.
	recoveryTimeout = 5 * time.Second
	// transferBytes is the size of one read or copy of recovery and repair.
	transferBytes = 1 << 20
	// copyBacklog is how far one bookie may fall behind recovery's copies before it is sent no more.
	copyBacklog = 32 << 20
)

// Recover stops a ledger's writer, wherever it runs, and closes the ledger with every
// entry that the writer may have acknowledged. A closed ledger is returned as it is.
// If too few bookies give a definite answer, the error wraps ErrUnavailable and says
// what is missing; nothing is lost, and the call can be repeated.
func (c *Client) Recover(ctx context.Context, id int64, guard etcd.Txn) (Ledger, error) {
	l, _, err := c.recover(ctx, id, guard, false)
	return l, err
}

// RecoverAcceptingLoss is Recover, but where that would have to wait it closes the
// ledger with what can be found, and says what it could not make sure of.
func (c *Client) RecoverAcceptingLoss(ctx context.Context, id int64, guard etcd.Txn) (l Ledger, doubt string, err error) {
	return c.recover(ctx, id, guard, true)
}

func (c *Client) recover(ctx context.Context, id int64, guard etcd.Txn, acceptLoss bool) (l Ledger, doubt string, err error) {
	if err := c.recoveries.Acquire(ctx, 1); err != nil {
		return Ledger{}, "", err
	}
	defer c.recoveries.Release(1)
	for l, err = c.Get(ctx, id); err == nil && !l.Closed(); {
		before := l.Revision
		if l.State == wire.LedgerRecord_STATE_OPEN {
			l.State = wire.LedgerRecord_STATE_IN_RECOVERY
		} else if l, doubt, err = c.findEnd(ctx, l, acceptLoss); err != nil {
			return Ledger{}, "", err
		}
		if l, err = c.save(ctx, guard, l); errors.Is(err, etcd.ErrConflict) {
			if l, err = c.Get(ctx, id); err == nil && l.Revision == before { // the ledger is unchanged, so it was the guard that failed
				err = ErrFenced
			}
		}
	}
	if err != nil {
		return Ledger{}, "", err
	}
	return l, doubt, nil
}

// attempt carries out the work of one quorum.Recovery. Calls run in goroutines of their
// own and hand back an event, which runs in findEnd's goroutine like all else here.
type attempt struct {
	client   *Client
	ledger   int64
	machine  *quorum.Recovery
	events   chan func()
	inFlight int
	backlog  map[string]int
	faults   map[string]fault
	silent   error // of a bookie that seems to run, but failed a fence or a read
}

// findEnd returns a ledger that is marked as in recovery as it is to be closed.
func (c *Client) findEnd(ctx context.Context, l Ledger, acceptLoss bool) (_ Ledger, doubt string, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &attempt{
		client: c, ledger: l.ID, machine: quorum.NewRecovery(l.Quorum, l.Fragments, c.writePicker(l.Quorum)),
		events: make(chan func()), backlog: map[string]int{}, faults: map[string]fault{},
	}
	for _, bookie := range l.Fragments.Last().Ensemble {
		// Copies need not wait for a bookie that is known to have stalled. One that is merely full takes them.
		if err := c.takesAdds(bookie); err != nil && bookie != quorum.Vacant && !c.lease(bookie).GetReadOnly() {
			a.faults[bookie] = fault{cause: err}
			a.machine.CopyFailed(bookie)
		}
	}
	for {
		a.start(ctx, a.machine.Step())
		if last, fragments, done := a.machine.Done(); done {
			l.State, l.Last, l.Fragments = wire.LedgerRecord_STATE_CLOSED, last, fragments
			return l, doubt, nil
		}
		if a.inFlight == 0 {
			obstacle := fmt.Sprintf("%s (%s)", a.machine.Obstacle(), describe(a.faults))
			if doubt != "" {
				return Ledger{}, "", fmt.Errorf("%w to hold what is left of ledger %d: %s. Add bookies", ErrUnavailable, l.ID, obstacle)
			}
			if !acceptLoss {
				return Ledger{}, "", fmt.Errorf("%w to recover ledger %d: %s. Start its bookies again; if they are gone for good, "+
					"`varve topic recover --accept-loss` is the last resort", ErrUnavailable, l.ID, obstacle)
			}
			if a.silent != nil {
				return Ledger{}, "", errStillRuns(a.silent)
			}
			doubt = obstacle
			a.machine.AcceptLoss()
			continue
		}
		select {
		case event := <-a.events:
			a.inFlight--
			event()
		case <-ctx.Done():
			return Ledger{}, "", ctx.Err()
		}
	}
}

func (a *attempt) start(ctx context.Context, work quorum.Work) {
	for _, bookie := range work.Fences {
		a.fence(ctx, bookie)
	}
	for _, read := range work.Reads {
		a.read(ctx, read)
	}
	copies := map[string][]entry.Entry{}
	for _, send := range work.Copies {
		copies[send.To] = append(copies[send.To], send.Entry)
	}
	for bookie, entries := range copies {
		for len(entries) > 0 {
			n, size := 1, len(entries[0])
			for ; n < len(entries) && size+len(entries[n]) <= transferBytes; n++ {
				size += len(entries[n])
			}
			a.copy(ctx, bookie, entries[:n], size)
			entries = entries[n:]
		}
	}
}

// spawn makes a call, and has its outcome reported to one of two events.
func (a *attempt) spawn(ctx context.Context, bookie string, call func() error, succeeded func(), failed func(bookie string)) {
	a.inFlight++
	go func() {
		event := succeeded
		if err := call(); err != nil {
			event = func() {
				a.faults[bookie] = fault{cause: err}
				failed(bookie)
			}
		}
		select {
		case a.events <- event:
		case <-ctx.Done():
		}
	}()
}

func (a *attempt) unanswered(bookie string) {
	if a.client.lease(bookie) != nil {
		a.silent = a.faults[bookie].cause
	}
	a.machine.Failed(bookie)
}

func (a *attempt) fence(ctx context.Context, bookie string) {
	var resp *wire.FenceResponse
	a.spawn(ctx, bookie, func() error {
		return a.client.call(ctx, bookie, recoveryTimeout, func(ctx context.Context, b wire.BookieServiceClient) (err error) {
			resp, err = b.Fence(ctx, &wire.FenceRequest{Bookie: bookie, Ledger: a.ledger})
			return err
		})
	}, func() { a.machine.Fenced(bookie, resp.GetLastAddConfirmed()) }, a.unanswered)
}

func (a *attempt) read(ctx context.Context, read quorum.Read) {
	req := &wire.ReadRequest{Bookie: read.From, Ledger: a.ledger, First: read.First, Last: math.MaxInt64, MaxBytes: transferBytes, Fence: true}
	var answer quorum.Answer
	a.spawn(ctx, read.From, func() (err error) {
		answer, err = a.client.readBookie(ctx, req, recoveryTimeout)
		return err
	}, func() {
		if !answer.RestAbsent {
			a.faults[read.From] = fault{cause: fmt.Errorf("bookie %s may have lost entries to damage", read.From)}
		}
		a.machine.Answered(read.From, answer)
	}, a.unanswered)
}

func (a *attempt) copy(ctx context.Context, bookie string, entries []entry.Entry, size int) {
	req := &wire.CopyRequest{Bookie: bookie, Recovery: true}
	for _, e := range entries {
		req.Entries = append(req.Entries, e)
	}
	behind := a.backlog[bookie] > copyBacklog
	a.backlog[bookie] += size
	a.spawn(ctx, bookie, func() error {
		if behind {
			return fmt.Errorf("bookie %s does not keep up", bookie)
		}
		return a.client.copyTo(ctx, req, recoveryTimeout)
	}, func() {
		a.backlog[bookie] -= size
		for _, e := range entries {
			a.machine.Copied(bookie, e.ID())
		}
	}, a.machine.CopyFailed)
}

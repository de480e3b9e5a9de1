package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gammazero/deque"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

const (
	// mendEvery is how often a writer that is short of a bookie, and has entries to write, looks for one.
	mendEvery = 100 * time.Millisecond
	// retryBookieAfter is how long a writer leaves a bookie alone after it failed an add.
	retryBookieAfter = 500 * time.Millisecond
	// quorumPatience is how long entries wait for A bookies before the writer gives up.
	quorumPatience = 3 * time.Second
	// youngLedger keeps a bookie that fails again and again from causing a flood of short ledgers.
	youngLedger = time.Second
)

var errAbandoned = errors.New("the ledger's writer was stopped")

// Writer appends to an open ledger. An idle one has no goroutine and no timer.
//
// Once it has failed it acknowledges nothing more. Entries past Confirmed may then
// have been stored or not, and only recovery can tell.
type Writer struct {
	client   *Client
	spec     Spec
	id       int64
	created  etcd.Revision
	openedAt time.Time

	mu       sync.Mutex
	ledger   Ledger
	machine  *quorum.Writer
	held     deque.Deque[*heldEntry] // the machine's pending entries
	unfreed  int                     // entries that this writer or a link still holds
	faults   map[string]fault        // the bookies that the machine has as down
	epochs   map[string]uint64       // each member's holdings epoch when it was seated; 0 once it has missed an entry
	mending  *time.Timer
	stuckFor time.Duration // how long there has been no quorum since the last acknowledgement
	closing  bool
	drained  chan struct{} // set by Close, and closed when there is no more to wait for
	err      error
}

// heldEntry counts who needs an entry: the writer until it is acknowledged, and each
// link until its bookie has answered. Memory is released only then, so producers go
// at the pace of the slowest bookie that keeps answering, and it misses nothing.
type heldEntry struct {
	writer  *Writer
	entry   entry.Entry
	holders int // guarded by writer.mu
	release func()
}

type fault struct {
	cause error
	at    time.Time
}

func newWriter(c *Client, l Ledger, spec Spec) *Writer {
	w := &Writer{
		client: c, spec: spec, id: l.ID, created: l.Revision, openedAt: time.Now(),
		machine: quorum.NewWriter(l.Quorum, l.Fragments, -1), faults: map[string]fault{}, epochs: map[string]uint64{},
	}
	w.adopt(l)
	return w
}

func (w *Writer) adopt(l Ledger) {
	w.ledger = l
	for _, bookie := range l.Bookies() {
		if _, seated := w.epochs[bookie]; !seated {
			w.epochs[bookie] = w.client.lease(bookie).GetHoldingsEpoch()
		}
	}
}

// CreatedAt returns the revision of the transaction that created the ledger.
func (w *Writer) CreatedAt() etcd.Revision { return w.created }

// WantsRepair reports whether the ledger may be short of copies that repair, which
// leaves open ledgers alone, could make now: a member that missed entries or found
// damage is well again, or there is a bookie to take over from one that is not coming back.
func (w *Writer) WantsRepair() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.client
	if time.Since(w.openedAt) < youngLedger {
		return false
	}
	for bookie, epoch := range w.epochs {
		if lease := c.lease(bookie); lease != nil && lease.GetHoldingsEpoch() != epoch && c.takesAdds(bookie) == nil {
			return true
		}
	}
	replaced := func(bookie string) bool { return c.leaving(bookie) || w.epochs[bookie] == 0 && c.ailing(bookie) }
	return slices.ContainsFunc(w.ledger.Fragments, func(f quorum.Fragment) bool {
		return !slices.Equal(f.Ensemble, c.successor(w.ledger, f.Ensemble, replaced))
	})
}

// ID returns the ledger's id.
func (w *Writer) ID() int64 { return w.id }

// Confirmed returns the id up to which entries are acknowledged, and the error that ended the writer, if any.
func (w *Writer) Confirmed() (lac int64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.machine.LAC(), w.err
}

// Add sends the ledger's next entry on its way, without waiting. Release is called, with
// locks held, once the entry is no longer needed. Add itself never calls OnProgress.
func (w *Writer) Add(e entry.Entry, release func()) {
	for _, l := range w.add(e, release, make([]*link, 0, 4)) {
		l.sendNow()
	}
}

func (w *Writer) add(e entry.Entry, release func(), idle []*link) []*link {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		release()
		return nil
	}
	w.held.PushBack(&heldEntry{writer: w, entry: e, holders: 1, release: release})
	w.unfreed++
	w.revive()
	w.machine.Add(e)
	return w.dispatch(idle)
}

// Close waits for the entries in flight, then closes the ledger in one transaction with
// txn, which must extend the guard. No Add may follow. It returns the
// transaction's revision. After an error the ledger needs recovery.
func (w *Writer) Close(ctx context.Context, txn etcd.Txn) (etcd.Revision, error) {
	drained := make(chan struct{})
	w.update(func() { w.closing, w.drained = true, drained })
	select {
	case <-drained:
	case <-ctx.Done():
		w.Abandon()
	}
	w.mu.Lock()
	closed, err := w.ledger, w.err
	closed.State, closed.Last = wire.LedgerRecord_STATE_CLOSED, w.machine.LAC()
	w.mu.Unlock()
	if err != nil {
		return 0, err
	}
	closed, err = w.client.save(ctx, txn, closed)
	return closed.Revision, fencedIfConflict(err)
}

// Abandon ends the writer and leaves the ledger open, for recovery. It does not call OnProgress.
func (w *Writer) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fail(errAbandoned)
	w.signalDrained()
}

// answered takes a bookie's answer to an add: nil if it is synced.
func (w *Writer) answered(bookie string, h *heldEntry, err error) {
	w.update(func() {
		switch {
		case w.err != nil:
		case err == nil:
			w.machine.Synced(bookie, h.entry.ID())
		case errors.Is(err, ErrFenced):
			w.fail(err)
		default:
			w.down(bookie, err)
			w.swap()
		}
		w.letGo(h)
	})
}

// update runs an event, does the work that follows from it, and tells the owner of any progress.
func (w *Writer) update(event func()) {
	w.mu.Lock()
	lac, failed := w.machine.LAC(), w.err != nil
	event()
	if w.err == nil {
		w.dispatch(nil)
		for w.held.Len() > 0 && w.held.Front().entry.ID() <= w.machine.LAC() {
			w.letGo(w.held.PopFront())
			w.stuckFor = 0
		}
	}
	w.signalDrained()
	progressed := w.machine.LAC() != lac || (w.err != nil) != failed
	w.mu.Unlock()
	if progressed {
		w.spec.OnProgress()
	}
}

// dispatch hands the machine's sends to the links, and arranges for mending if a bookie is missing.
// While idle has room, it adds to that the links whose sendNow the caller must call.
func (w *Writer) dispatch(idle []*link) []*link {
	for _, send := range w.machine.Sends() {
		h := w.held.At(int(send.Entry.ID() - w.held.Front().entry.ID()))
		l, err := w.client.link(send.To)
		var mustSend bool
		if err == nil {
			mustSend, err = l.enqueue(h, len(idle) < cap(idle))
		}
		if err != nil {
			w.down(send.To, err)
			w.swap()
			continue
		}
		if h.holders++; mustSend {
			idle = append(idle, l)
		}
	}
	if w.mending == nil && !w.machine.Idle() && w.machine.Degraded() {
		w.mending = time.AfterFunc(mendEvery, func() { w.update(w.mend) })
	}
	return idle
}

func (w *Writer) down(bookie string, cause error) {
	w.faults[bookie] = fault{cause: cause, at: time.Now()}
	w.epochs[bookie] = 0
	w.machine.Down(bookie)
}

// mend brings bookies back or in, and gives up once entries have waited too long for a quorum.
func (w *Writer) mend() {
	w.mending = nil
	if w.err != nil {
		return
	}
	w.revive()
	w.swap()
	if w.machine.Idle() || w.machine.Writable() || w.machine.Swapping() {
		return
	}
	if w.stuckFor += mendEvery; w.stuckFor >= quorumPatience {
		w.fail(fmt.Errorf("%w to write ledger %d with quorum %v: %s. Start them again, or add bookies",
			ErrUnavailable, w.id, w.ledger.Quorum, describe(w.faults)))
	}
}

// revive gives the bookies that failed another try, if they look well again.
func (w *Writer) revive() {
	for bookie, f := range w.faults {
		if time.Since(f.at) >= retryBookieAfter && (w.client.takesAdds(bookie) == nil || w.spec.Bookkeeping && w.client.answers(bookie)) {
			delete(w.faults, bookie)
			w.machine.Up(bookie)
		}
	}
}

// swap starts to save a better ensemble, if there is one. A save that etcd leaves unanswered ends the
// writer, so one that still has its quorum asks etcd first, and goes on as it is while that is away.
func (w *Writer) swap() {
	canWait := w.machine.Writable()
	if w.closing && w.machine.Idle() || canWait && w.client.etcdAway.Load() {
		return
	}
	fragments, ok := w.machine.BeginSwap(w.client.pickerFor(w.spec))
	if !ok {
		return
	}
	changed := w.ledger
	changed.Fragments = fragments
	go func() {
		if canWait && !w.client.etcdAnswers() {
			w.update(w.machine.CancelSwap)
			return
		}
		saved, err := w.client.save(w.client.ctx, w.spec.Guard, changed)
		w.update(func() {
			switch {
			case w.err != nil:
			case err != nil:
				w.fail(fencedIfConflict(err))
			default:
				w.client.log.Info("changed a ledger's bookies", "ledger", w.id, "from_entry", fragments.Last().First, "bookies", fragments.Last().Ensemble)
				w.adopt(saved)
				w.machine.EndSwap()
				w.swap() // another may have failed meanwhile
			}
		})
	}()
}

func (w *Writer) fail(err error) {
	if w.err != nil {
		return
	}
	w.err = err
	for w.held.Len() > 0 {
		w.letGo(w.held.PopFront())
	}
}

func (w *Writer) letGo(h *heldEntry) {
	if h.holders--; h.holders == 0 {
		w.unfreed--
		h.release()
	}
}

// signalDrained lets Close go on. It waits for every bookie's answer, not only for
// a quorum's, because a bookie admits no ledger that is closed.
func (w *Writer) signalDrained() {
	if w.drained != nil && (w.err != nil || w.unfreed == 0 && w.machine.Idle()) {
		close(w.drained)
		w.drained = nil
	}
}

func fencedIfConflict(err error) error {
	if errors.Is(err, etcd.ErrConflict) {
		return ErrFenced
	}
	return err
}

// describe lists what went wrong with each bookie.
func describe(faults map[string]fault) string {
	if len(faults) == 0 {
		return "no bookie failed"
	}
	var causes []string
	for _, bookie := range slices.Sorted(maps.Keys(faults)) {
		causes = append(causes, faults[bookie].cause.Error())
	}
	return strings.Join(causes, "; ")
}

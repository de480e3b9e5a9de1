package pump

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"syscall"

	"github.com/varve/varve/client"
)

// idWindow is the most messages whose ids are not printed yet.
const idWindow = 1 << 16

// idPrinter prints ids in input order, although partitions acknowledge in their own.
// It prints nothing past a failed message, so the nth id is always that of the nth message.
//
// Message n uses slot n mod idWindow. The slots from printed up to sent are in use, and
// once one is settled only the printing goroutine touches it.
type idPrinter struct {
	done func(client.MessageID, error)

	mu      sync.Mutex
	changed sync.Cond
	slots   []idSlot
	sent    int64 // used by track's caller alone
	printed int64
	closed  bool

	result chan error
}

type idSlot struct {
	callback        func(client.MessageID, error) // made once, so that a message allocates nothing
	id              client.MessageID
	settled, failed bool
}

// newIDPrinter passes each outcome on to done, and a failure to print to abort.
func newIDPrinter(w io.Writer, asJSON bool, done func(client.MessageID, error), abort func(error)) *idPrinter {
	p := &idPrinter{done: done, slots: make([]idSlot, idWindow), result: make(chan error, 1)}
	p.changed.L = &p.mu
	go func() { p.result <- p.print(w, asJSON, abort) }()
	return p
}

// track calls send with the callback for the next message, once there is room for it.
func (p *idPrinter) track(send func(done func(client.MessageID, error)) error) error {
	p.mu.Lock()
	for p.sent-p.printed == idWindow {
		p.changed.Wait()
	}
	p.mu.Unlock()
	slot := p.slot(p.sent)
	if slot.callback == nil {
		slot.callback = func(id client.MessageID, err error) { p.settle(slot, id, err) }
	}
	if err := send(slot.callback); err != nil {
		return err
	}
	p.sent++
	return nil
}

func (p *idPrinter) slot(n int64) *idSlot { return &p.slots[n%idWindow] }

func (p *idPrinter) settle(slot *idSlot, id client.MessageID, err error) {
	p.done(id, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	slot.id, slot.settled, slot.failed = id, true, err != nil
	if slot == p.slot(p.printed) {
		p.changed.Broadcast()
	}
}

// close waits for the last id to be written. Every callback must have run.
func (p *idPrinter) close() error {
	p.mu.Lock()
	p.closed = true
	p.changed.Broadcast()
	p.mu.Unlock()
	return <-p.result
}

func (p *idPrinter) print(w io.Writer, asJSON bool, abort func(error)) (failure error) {
	var text []byte
	stopped := false
	for from, to := p.await(0); from < to; from, to = p.await(to) {
		text = text[:0]
		for n := from; n < to; n++ {
			slot := p.slot(n)
			if stopped = stopped || slot.failed; !stopped {
				text = appendIDLine(text, slot.id, asJSON)
			}
			slot.settled = false
		}
		if len(text) == 0 {
			continue
		}
		_, err := w.Write(text)
		stopped = stopped || err != nil
		// That nobody reads the ids any more is no reason to leave messages unsent.
		if err != nil && !errors.Is(err, syscall.EPIPE) {
			failure = fmt.Errorf("cannot write the ids: %w", err)
			abort(failure)
		}
	}
	return failure
}

// await frees the slots before printed, and returns the settled ones that follow: none
// only after close.
func (p *idPrinter) await(printed int64) (from, to int64) {
	const most = 4096 // so that slots are freed steadily
	p.mu.Lock()
	defer p.mu.Unlock()
	p.printed = printed
	p.changed.Broadcast()
	for !p.slot(printed).settled && !p.closed {
		p.changed.Wait()
	}
	for to = printed; to < printed+most && p.slot(to).settled; {
		to++
	}
	return printed, to
}

func appendIDLine(text []byte, id client.MessageID, asJSON bool) []byte {
	if asJSON {
		return append(appendID(append(text, `{"id":"`...), id), "\"}\n"...)
	}
	return append(appendID(text, id), '\n')
}

func appendID(text []byte, id client.MessageID) []byte {
	for _, n := range [...]int64{int64(id.Partition), id.Ledger, id.Entry} {
		text = append(strconv.AppendInt(text, n, 10), ':')
	}
	return strconv.AppendInt(text, int64(id.Index), 10)
}

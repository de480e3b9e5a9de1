package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/nap"
)

const (
	// stallTimeout is how long a GET may go without a byte before it is made again.
	stallTimeout = 10 * time.Second
	// getAttempts is how many GETs in a row may fail without bringing a byte.
	getAttempts = 4
	// downloadTimeout bounds a range that keeps trickling in.
	downloadTimeout = 2 * time.Minute
)

// A time-out of ours must not look like the end of the caller's context.
var (
	errStalled = fmt.Errorf("the store sent nothing for %v", stallTimeout)
	errTooSlow = fmt.Errorf("the store did not send a range within %v", downloadTimeout)
)

// download reads one range of an object, and goes on where a GET was cut or hung.
type download struct {
	ctx         context.Context
	cancel      context.CancelFunc
	store       Store
	name        string
	offset, end int64 // what is left
	failures    int   // since the last byte

	// Of the GET in progress, if any.
	body     io.ReadCloser
	getCtx   context.Context
	stopGet  context.CancelCauseFunc
	watchdog *time.Timer
}

func newDownload(ctx context.Context, s Store, name string, offset, length int64) *download {
	d := &download{store: s, name: name, offset: offset, end: offset + length}
	d.ctx, d.cancel = context.WithTimeoutCause(ctx, downloadTimeout, errTooSlow)
	return d
}

// ReadRange returns part of an object. It tries again after a passing failure, and goes on where a GET was cut.
func ReadRange(ctx context.Context, s Store, name string, offset, length int64) ([]byte, error) {
	d := newDownload(ctx, s, name, offset, length)
	defer d.close()
	return d.next(length)
}

// next returns the range's next n bytes in a new buffer.
func (d *download) next(n int64) ([]byte, error) {
	b := make([]byte, n)
	for rest := b; len(rest) > 0; {
		got, err := d.read(rest)
		if rest = rest[got:]; got > 0 {
			d.offset += int64(got)
			d.failures = 0
		}
		if err != nil && len(rest) > 0 {
			if err := d.retry(err); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}

func (d *download) read(p []byte) (int, error) {
	if d.body == nil {
		ctx, stop := context.WithCancelCause(d.ctx)
		d.getCtx, d.stopGet = ctx, stop
		d.watchdog = time.AfterFunc(stallTimeout, func() { stop(errStalled) })
		body, err := d.store.Get(ctx, d.name, d.offset, d.end-d.offset)
		if err != nil {
			return 0, err
		}
		d.body = body
	}
	d.watchdog.Reset(stallTimeout)
	n, err := d.body.Read(p)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// retry ends a failed GET and waits for the time of the next, or returns why there is none.
func (d *download) retry(err error) error {
	if errors.Is(err, ErrNotFound) || errors.Is(err, formats.ErrDamaged) || errors.As(err, new(permanent)) {
		return err
	}
	if cause := context.Cause(d.getCtx); cause != nil {
		err = cause
	}
	d.endGet()
	if d.failures++; d.failures == getAttempts {
		return fmt.Errorf("gave up on %s after %d tries: %w", d.name, getAttempts, err)
	}
	if err := nap.For(d.ctx, backoff(d.failures)); err != nil {
		return fmt.Errorf("read %s: %w", d.name, err)
	}
	return nil
}

func (d *download) endGet() {
	if d.body != nil {
		_ = d.body.Close()
		d.body = nil
	}
	if d.watchdog != nil {
		d.watchdog.Stop()
		d.stopGet(nil)
	}
}

func (d *download) close() {
	d.endGet()
	d.cancel()
}

// backoff returns the pause after a number of failures: about 50 ms after the first, then doubling.
func backoff(failures int) time.Duration {
	half := 25 * time.Millisecond << min(max(failures-1, 0), 6)
	return half + rand.N(2*half)
}

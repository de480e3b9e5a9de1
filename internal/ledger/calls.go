package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/ledger/quorum"
	"github.com/varve/varve/internal/wire"
)

// call makes one call to a bookie. Its error names the bookie.
func (c *Client) call(ctx context.Context, bookie string, timeout time.Duration, do func(context.Context, wire.BookieServiceClient) error) error {
	l, err := c.link(bookie)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := do(ctx, l.calls); err != nil {
		return l.blame(err)
	}
	return nil
}

// readBookie reads from one bookie. An answer that is damaged or beside the point is an error.
func (c *Client) readBookie(ctx context.Context, req *wire.ReadRequest, timeout time.Duration) (answer quorum.Answer, err error) {
	err = c.call(ctx, req.GetBookie(), timeout, func(ctx context.Context, bookie wire.BookieServiceClient) error {
		resp, err := bookie.Read(ctx, req)
		if err == nil {
			answer, err = checkAnswer(req, resp)
		}
		return err
	})
	return answer, err
}

func checkAnswer(req *wire.ReadRequest, resp *wire.ReadResponse) (quorum.Answer, error) {
	a := quorum.Answer{First: req.GetFirst(), Through: resp.GetThrough(), RestAbsent: resp.GetRestAbsent()}
	if a.Through < a.First || a.Through > req.GetLast() {
		return quorum.Answer{}, fmt.Errorf("it answered a read from entry %d for the entries up to %d", a.First, a.Through)
	}
	previous := a.First - 1
	for _, b := range resp.GetEntries() {
		e, err := entry.Parse(b)
		if err != nil {
			return quorum.Answer{}, err
		}
		if e.Ledger() != req.GetLedger() || e.ID() <= previous || e.ID() > a.Through {
			return quorum.Answer{}, fmt.Errorf("it sent entry %d of ledger %d unasked", e.ID(), e.Ledger())
		}
		a.Entries, previous = append(a.Entries, e), e.ID()
	}
	return a, nil
}

// copyTo stores entries of one ledger on a bookie, and returns once they are synced.
func (c *Client) copyTo(ctx context.Context, req *wire.CopyRequest, timeout time.Duration) error {
	return c.call(ctx, req.GetBookie(), timeout, func(ctx context.Context, bookie wire.BookieServiceClient) error {
		_, err := bookie.Copy(ctx, req)
		return err
	})
}

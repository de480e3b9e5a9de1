package ledger

import (
	"context"
	"time"

	"github.com/varve/varve/internal/nap"
)

const (
	// stuckExamples is how many ledgers that cannot be moved a drain names.
	stuckExamples = 100
	// stuckReports is how many reports in a row must find nothing movable before a drain says so: an offload may be about to free a ledger.
	stuckReports = 6
)

// DrainProgress is how far the draining of a bookie has come.
type DrainProgress struct {
	Left int // ledgers
	// Forgotten says that the bookie is empty and down, and has been taken off the list.
	Forgotten bool
	// Stuck has some of the ledgers that are left, once none of them can be moved.
	Stuck []Stuck
}

// AwaitDrained reports on a draining bookie at an interval, until it is empty or nothing on it can be moved. It returns how many ledgers are left.
func (c *Client) AwaitDrained(ctx context.Context, bookie string, every time.Duration, report func(DrainProgress) error) (int, error) {
	for fruitless := 0; ; {
		left, stuck, examples, err := c.Remaining(ctx, bookie, stuckExamples)
		p := DrainProgress{Left: left}
		if err == nil && left == 0 {
			p.Forgotten, err = c.Forget(ctx, bookie)
		}
		if err != nil {
			return left, err
		}
		if fruitless++; stuck < left {
			fruitless = 0
		}
		if fruitless == stuckReports {
			p.Stuck = examples
		}
		if err := report(p); err != nil || left == 0 || fruitless == stuckReports {
			return left, err
		}
		if nap.For(ctx, every) != nil {
			return left, ctx.Err()
		}
	}
}

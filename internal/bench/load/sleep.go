package load

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/varve/varve/internal/nap"
)

// coarse is how late Go's timers can fire in an idle process.
const coarse = 1200 * time.Microsecond

// sleepUntil leaves the last stretch to the kernel, since any lateness here is charged
// to the system under test, and a timer's would be more than a whole write takes.
func sleepUntil(ctx context.Context, t time.Time) error {
	for left := time.Until(t); left > 0; left = time.Until(t) {
		if left > 2*coarse {
			if err := nap.For(ctx, left-coarse); err != nil {
				return err
			}
			continue
		}
		runtime.Gosched() // lets the goroutine that the last send woke go first
		if left = time.Until(t); left > 0 {
			_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left)))) // an early return goes round again
		}
	}
	return nil
}

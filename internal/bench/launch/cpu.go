package launch

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime reads the processes' CPU clocks, since /proc counts in steps of 10 ms. It needs Linux.
func CPUTime(pids ...int) (total time.Duration, _ error) {
	for _, pid := range pids {
		var now unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &now); err != nil { // the id that clock_getcpuclockid(3) gives
			return 0, fmt.Errorf("cannot read the CPU time of process %d: %w", pid, err)
		}
		total += time.Duration(now.Nano())
	}
	return total, nil
}

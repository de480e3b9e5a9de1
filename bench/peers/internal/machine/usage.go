package machine

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/nap"
)

// Usage is what some processes have taken since they started.
type Usage struct {
	CPU time.Duration
	// Peak is the sum of their highest resident sizes. The page cache counts only where they map it.
	Peak int64
	// Read and Written are the bytes that they made the disk read, and gave it to write.
	Read, Written int64
}

// UsageOf adds up the processes.
func UsageOf(pids ...int) (u Usage, err error) {
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return u, err
		}
		status, err := proc.NewStatus()
		if err != nil {
			return u, err
		}
		traffic, err := proc.IO()
		if err != nil {
			return u, err
		}
		u.Peak, u.Read, u.Written = u.Peak+int64(status.VmHWM), u.Read+int64(traffic.ReadBytes), u.Written+int64(traffic.WriteBytes)
	}
	u.CPU, err = launch.CPUTime(pids...)
	return u, err
}

// AwaitIdle waits until the processes use less than a fifth of a core, but no longer than limit.
func AwaitIdle(ctx context.Context, limit time.Duration, pids ...int) error {
	const step = 100 * time.Millisecond
	before := -step
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		now, err := launch.CPUTime(pids...)
		if err != nil || now-before < step/5 {
			return err
		}
		before = now
		if err := nap.For(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// Describe names the processor and the memory, as far as they can be read.
func Describe() string {
	text := fmt.Sprintf("%s/%s, %d CPUs", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return text
	}
	if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		text += " (" + cpus[0].ModelName + ")"
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		text += fmt.Sprintf(", %.0f GiB", float64(*memory.MemTotalBytes)/(1<<30))
	}
	return text
}

// Recounted returns how much of the processes' resident sizes is pages that are counted more than once.
// They share a program's, and Java's ZGC maps its heap three times.
func Recounted(pids ...int) (bytes int64, _ error) {
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		pages, err := proc.ProcSMapsRollup()
		if err != nil {
			return 0, err
		}
		bytes += int64(pages.Rss - pages.Pss)
	}
	return bytes, nil
}

// Package machine measures the disk, the page cache and the processes of a Linux machine.
package machine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/varve/varve/internal/bench/load"
)

const (
	largeWrite  = 4 << 20
	smallWrite  = 4 << 10
	smallWrites = 1000
)

// Disk is what one writer gets from a disk when it syncs each write. Rates are in millions of bytes a second.
type Disk struct {
	// Append makes a file grow, and Overwrite writes it again, which spares the file system's journal.
	Append    float64 `json:"append_mb_per_second"`
	Overwrite float64 `json:"overwrite_mb_per_second"`
	// Read is sequential, with the page cache dropped.
	Read float64 `json:"read_mb_per_second"`
	// Sync is the time to overwrite 4 KiB and sync them.
	Sync load.Latency `json:"sync_ms"`
}

// Bandwidth is the better of the two ways to write.
func (d Disk) Bandwidth() float64 { return max(d.Append, d.Overwrite) }

// MeasureDisk uses a file of about so many bytes in dir, and deletes it.
func MeasureDisk(ctx context.Context, dir string, size int64) (d Disk, err error) {
	f, err := os.CreateTemp(dir, "disk-")
	if err != nil {
		return d, err
	}
	defer func() { err = errors.Join(err, f.Close(), os.Remove(f.Name())) }()
	writes := max(size/largeWrite, 1)
	for _, rate := range []*float64{&d.Append, &d.Overwrite} {
		result, err := writeSynced(ctx, f, writes, largeWrite)
		if err != nil {
			return d, err
		}
		*rate = result.MBPerSecond
	}
	if d.Read, err = readCold(f); err != nil {
		return d, err
	}
	// Large writes and reads leave large pages in the cache, which a small write would dirty whole.
	if err := drop(f); err != nil {
		return d, err
	}
	result, err := writeSynced(ctx, f, smallWrites, smallWrite)
	d.Sync = result.Latency
	return d, err
}

func writeSynced(ctx context.Context, f *os.File, writes, size int64) (load.Result, error) {
	block := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // never fails
	meter, start := load.NewMeter(), time.Now()
	for i := range writes {
		from := time.Since(start)
		_, err := f.WriteAt(block, i*size)
		if err := errors.Join(err, syncData(f), context.Cause(ctx)); err != nil {
			return load.Result{}, err
		}
		meter.Record(from, time.Since(start))
	}
	return meter.Result(writes, writes*size, time.Since(start)), nil
}

func readCold(f *os.File) (mbPerSecond float64, _ error) {
	if err := drop(f); err != nil {
		return 0, err
	}
	block, start := make([]byte, largeWrite), time.Now()
	for total := int64(0); ; {
		n, err := f.ReadAt(block, total)
		total += int64(n)
		if errors.Is(err, io.EOF) {
			return float64(total) / 1e6 / time.Since(start).Seconds(), nil
		} else if err != nil {
			return 0, err
		}
	}
}

// SyncFiles syncs the files under dir, so that what comes next does not pay for writing them.
func SyncFiles(dir string) error { return eachFile(dir, (*os.File).Sync) }

// DropCache takes the files under dir out of the page cache, but for pages that a process has mapped.
func DropCache(dir string) error { return eachFile(dir, drop) }

// eachFile passes over the files that a running server deletes meanwhile.
func eachFile(dir string, use func(*os.File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var f *os.File
			if f, err = os.Open(path); err == nil {
				err = errors.Join(use(f), f.Close())
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

package wan

import (
	"context"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const pings = 5

// Quality is what one connection gets from a link.
type Quality struct {
	// RoundTrip is the median time for a byte to come back.
	RoundTrip time.Duration
	// Rate is in bytes a second, one way, from the first to arrive to the last.
	Rate float64
}

// Probe measures a link of its own with plain TCP, by sending about so many bytes.
func Probe(ctx context.Context, roundTrip time.Duration, bytes int64) (q Quality, _ error) {
	near, far, link, err := connect(ctx)
	if err != nil {
		return q, err
	}
	defer func() { _, _ = near.Close(), far.Close() }()
	defer link.Close()
	defer context.AfterFunc(ctx, func() { link.Set(Dead) })()
	link.SetRoundTrip(roundTrip)

	times := make([]time.Duration, pings)
	for i := range times {
		start := time.Now()
		for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
			if _, err := ends[0].Write([]byte{0}); err != nil {
				return q, err
			}
			if _, err := io.ReadFull(ends[1], []byte{0}); err != nil {
				return q, err
			}
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	q.RoundTrip = times[pings/2]

	blocks := bytes/slabSize + 2
	var sender errgroup.Group
	sender.Go(func() (err error) {
		for n, block := int64(0), make([]byte, slabSize); n < blocks && err == nil; n++ {
			_, err = near.Write(block)
		}
		return err
	})
	var first time.Time
	for n, block := int64(0), make([]byte, slabSize); n < blocks; n++ {
		if _, err := io.ReadFull(far, block); err != nil {
			return q, err
		}
		if n == 0 {
			first = time.Now()
		}
	}
	q.Rate = float64((blocks-1)*slabSize) / max(time.Since(first), 1).Seconds()
	return q, sender.Wait()
}

// connect returns a new link, and both ends of a connection through it.
func connect(ctx context.Context) (near, far net.Conn, link *Link, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	if link, err = Start(listener.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if near, err = net.Dial("tcp", link.Addr()); err == nil {
		if far, err = listener.Accept(); err == nil {
			return near, far, link, nil
		}
		_ = near.Close()
	}
	link.Close()
	return nil, nil, nil, err
}

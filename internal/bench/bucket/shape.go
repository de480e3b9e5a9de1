package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/varve/varve/internal/nap"
)

// slice is how much of a body is sent at a time, once the last of it is due.
const slice = 256 << 10

// Shape is how slow a bucket is. The zero value is full speed.
type Shape struct {
	// Latency passes before the first byte of every answer.
	Latency time.Duration
	// Rate is the most bytes a second that a connection fetches. It carries one request at a time.
	Rate int64
}

// SetShape applies to the requests that come from now on.
func (b *Bucket) SetShape(s Shape) { b.shape.Store(&s) }

// Traffic counts GETs as they arrive, and their bytes as they are sent.
type Traffic struct{ GETs, Bytes int64 }

// Traffic returns the counts since an earlier reading, or in all.
func (b *Bucket) Traffic(since Traffic) Traffic {
	return Traffic{b.gets.Load() - since.GETs, b.bytes.Load() - since.Bytes}
}

// AwaitQuiet returns once no counted GET has run for a while.
func (b *Bucket) AwaitQuiet(ctx context.Context, while time.Duration) error {
	for {
		before, idle := b.Traffic(Traffic{}), b.serving.Load() == 0
		if nap.For(ctx, while) != nil {
			return context.Cause(ctx)
		}
		if idle && b.Traffic(before) == (Traffic{}) {
			return nil
		}
	}
}

// send leaves a body short if it fails, which the client notices.
func (b *Bucket) send(ctx context.Context, w http.ResponseWriter, o object, rate int64, counted bool) {
	file, err := os.Open(b.file.Name()) // sendfile moves the position, so each answer needs its own
	if err != nil {
		return
	}
	defer file.Close()
	if http.NewResponseController(w).Flush() != nil {
		return
	}
	start, sent := time.Now(), int64(0)
	for _, e := range o {
		if _, err := file.Seek(e.offset, io.SeekStart); err != nil {
			return
		}
		for left := e.length; left > 0; left -= slice {
			n := min(left, slice)
			if sent += n; rate > 0 && nap.For(ctx, time.Duration(float64(sent)/float64(rate)*float64(time.Second))-time.Since(start)) != nil {
				return
			}
			if counted {
				b.bytes.Add(n)
			}
			if _, err := io.CopyN(w, file, n); err != nil {
				return
			}
		}
	}
}

// Link is what one connection gets.
type Link struct {
	FirstByte time.Duration
	// Rate is in bytes a second, from the first byte on.
	Rate float64
}

// Probe fetches up to so many bytes of an object with one GET.
func (b *Bucket) Probe(ctx context.Context, name string, most int64) (Link, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, b.endpoint+"/"+bucketName+"/"+name, nil)
	if err != nil {
		return Link{}, err
	}
	req.Header.Set("Range", fmt.Sprintf("bytes=0-%d", most-1))
	start := time.Now()
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return Link{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusPartialContent {
		return Link{}, fmt.Errorf("the store answers %s for %s", resp.Status, name)
	}
	first := time.Now()
	n, err := io.Copy(io.Discard, resp.Body)
	return Link{FirstByte: first.Sub(start), Rate: float64(n) / time.Since(first).Seconds()}, err
}

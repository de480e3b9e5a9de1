package partition

import (
	"context"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/varve/varve/internal/nap"
)

// Jobs counts the goroutines of a broker's logs. Unlike with a sync.WaitGroup, one may begin while somebody waits, since calls
// still come in as the broker stops. Each looks at its log after it is counted, so one that Wait has missed finds that ended.
type Jobs struct {
	mu      sync.Mutex
	running int
	idle    nap.Change
}

// Go runs work in a goroutine that is counted.
func (j *Jobs) Go(work func()) {
	j.begin()
	go func() {
		defer j.end()
		work()
	}()
}

func (j *Jobs) begin() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.running++
}

func (j *Jobs) end() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running--; j.running == 0 {
		j.idle.Announce()
	}
}

// Wait returns once none runs, or ctx ends.
func (j *Jobs) Wait(ctx context.Context) {
	j.mu.Lock()
	running, idle := j.running, j.idle.Next()
	j.mu.Unlock()
	if running > 0 {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}

// shareRead does a read once for all who ask for its key meanwhile. It is a job, since it may outlast them all.
func (l *Log) shareRead(reads *singleflight.Group, key string, read func() (any, error)) <-chan singleflight.Result {
	return reads.DoChan(key, func() (any, error) {
		l.env.Jobs.begin()
		defer l.env.Jobs.end()
		if err := l.Err(); err != nil {
			return nil, err
		}
		return read()
	})
}

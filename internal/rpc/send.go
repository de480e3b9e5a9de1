package rpc

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/varve/varve/internal/pool"
)

// SendThrough sends a message, and returns once it has left gRPC's queue. An ordinary send
// returns sooner and blocks in the next, so a peer that has stalled ties up two encoded
// messages and all that the second was made from. Here it ties up one, and the caller knows for how long.
func SendThrough(stream grpc.ServerStream, m Message) error {
	if mem.IsBelowBufferPoolingThreshold(m.SizeVT()) { // gRPC does not say when it is done with these
		return stream.SendMsg(m)
	}
	gone := make(watchedPool)
	if err := stream.SendMsg(watched{m, gone}); err != nil {
		return err
	}
	select {
	case <-gone:
		return nil
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

// watched is a message to be encoded into a buffer of its own pool.
type watched struct {
	message Message
	pool    watchedPool
}

// watchedPool lends one buffer, and is closed when that comes back.
type watchedPool chan struct{}

func (watchedPool) Get(length int) *[]byte { return pool.Borrow(length) }

func (gone watchedPool) Put(b *[]byte) {
	pool.GiveBack(b)
	close(gone)
}

// Package pool lends byte buffers.
package pool

import (
	"math/bits"
	"sync"
)

// Buffers is the process's one pool. It is one that gRPC can use.
var Buffers = new(bufferPool)

// Borrow returns a buffer of any content, for GiveBack.
func Borrow(length int) *[]byte { return Buffers.Get(length) }

// GiveBack ends the use of a buffer, which may be nil.
func GiveBack(b *[]byte) {
	if b != nil {
		Buffers.Put(b)
	}
}

// bufferPool keeps buffers by the power of two of their capacity. gRPC's own pool
// clears a buffer each time it lends it; every user of this one fills what it takes.
type bufferPool struct {
	classes [bits.UintSize]sync.Pool
}

func (p *bufferPool) Get(length int) *[]byte {
	class := bits.Len(uint(max(length, 1) - 1))
	if b, ok := p.classes[class].Get().(*[]byte); ok {
		*b = (*b)[:length]
		return b
	}
	b := make([]byte, length, 1<<class)
	return &b
}

func (p *bufferPool) Put(b *[]byte) {
	if c := cap(*b); c > 0 {
		p.classes[bits.Len(uint(c))-1].Put(b)
	}
}

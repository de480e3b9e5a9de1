package load

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync"
)

// A payload is a token, then a stretch of noise that the token selects:
//
//	u64     scramble(stream<<36 | sequence) xor scramble(length)
//	bytes   noise, from an offset that follows from stream, sequence and length
//
// So every byte looks random, making one is a copy, and any process can check one
// with nothing but the payload itself.
const (
	// MinSize is the size of the smallest payload.
	MinSize = 8

	sequenceBits = 36
	noiseSize    = 8 << 20 // far more than a batch or a block, within which compressors seek repeats

	multiplier = 0x9e3779b97f4a7c15
	inverse    = 0xf1de83e19937733d // of multiplier, modulo 2^64
)

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, noiseSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// Label tells payloads apart. Each publisher of a run has a stream of its own, and numbers its payloads from 0.
type Label struct{ Stream, Sequence uint64 }

func scramble(x uint64) uint64 {
	x *= multiplier
	return (x ^ x>>32) * multiplier
}

func unscramble(x uint64) uint64 {
	x *= inverse
	return (x ^ x>>32) * inverse
}

// offset makes a stream walk through the noise, so that neighbours never overlap.
func (l Label) offset(size int) uint64 {
	return (scramble(l.Stream) + l.Sequence*uint64(size)) % noiseSize
}

// Fill makes payload, of at least MinSize bytes, the one with this label.
func (l Label) Fill(payload []byte) {
	size := len(payload)
	binary.BigEndian.PutUint64(payload, scramble(l.Stream<<sequenceBits|l.Sequence)^scramble(uint64(size)))
	for body, from := payload[MinSize:], l.offset(size); len(body) > 0; from = 0 {
		body = body[copy(body, noise()[from:]):]
	}
}

// Check returns a payload's label, and whether the rest is as Fill made it.
func Check(payload []byte) (Label, bool) {
	size := len(payload)
	if size < MinSize {
		return Label{}, false
	}
	token := unscramble(binary.BigEndian.Uint64(payload) ^ scramble(uint64(size)))
	l := Label{Stream: token >> sequenceBits, Sequence: token % (1 << sequenceBits)}
	for body, from := payload[MinSize:], l.offset(size); len(body) > 0; from = 0 {
		want := noise()[from:]
		n := min(len(body), len(want))
		if !bytes.Equal(body[:n], want[:n]) {
			return l, false
		}
		body = body[n:]
	}
	return l, true
}

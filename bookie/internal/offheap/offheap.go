// Package offheap lends large buffers that the garbage collector does not manage. A page costs
// nothing until it is touched, does not count towards the heap's growth, and goes back to
// the system the moment that its buffer is freed.
package offheap

import (
	"fmt"
	"syscall"
)

// Alloc returns size bytes of zeros.
func Alloc(size int) ([]byte, error) {
	b, err := syscall.Mmap(-1, 0, max(size, 1), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("cannot get %d bytes of memory: %w", size, err)
	}
	return b[:size], nil
}

// Free returns a buffer from Alloc. To touch any part of it afterwards crashes the process.
func Free(b []byte) {
	if err := syscall.Munmap(b[:cap(b)]); err != nil {
		panic(fmt.Sprintf("offheap: freeing a buffer that was not lent: %v", err))
	}
}

// Package formats has the two ways in which stored bytes can be unreadable. They call for opposite
// treatment: what is damaged may be repaired or given up, and what is newer must be left as it is.
package formats

import (
	"errors"
	"fmt"
)

var (
	// ErrDamaged is wrapped by every error that says a store's object is not what was written.
	ErrDamaged = errors.New("damaged")
	// ErrNewer is wrapped by every error that refuses a stored format for its version.
	ErrNewer = errors.New("written by a newer Varve: upgrade to that version, or a later one")
)

// Check returns an error that wraps ErrNewer if a version that was found is above the one that is known.
// A caller verifies its checksum first, so that a flipped bit does not pass for a newer version.
func Check[V ~uint8 | ~uint32 | ~int32 | ~int | ~int64 | ~uint64](what string, found, known V) error {
	if found <= known {
		return nil
	}
	return fmt.Errorf("%s has format %d, and this Varve reads up to %d; it was %w", what, found, known, ErrNewer)
}

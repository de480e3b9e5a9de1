// Package objstore keeps closed ledgers in object stores and reads them back.
//
// [OpenStore] opens a store by its URL, [WriteSegment] turns one ledger into one immutable
// object, and a [ColdReader] serves entries from such objects. None of them needs a cluster.
package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/varve/varve/internal/formats"
)

// ErrNotFound is wrapped by errors that say an object is not in its store.
var ErrNotFound = errors.New("no such object")

// Store is a flat set of named objects. It is safe for concurrent use.
//
// A name is made of parts with slashes between them. A part has 1 to 200 bytes of UTF-8
// without control characters or colons, and does not start with a dot. No object's name may be the
// leading parts of another's. Errors name the store and the object.
type Store interface {
	// Put stores what write writes, in bounded memory, in place of any object of that name.
	// The object appears whole or not at all, and is durable once Put returns nil. If write
	// fails, nothing is stored. After any other error the object may be there all the same.
	Put(ctx context.Context, name string, write func(io.Writer) error) error

	// Get opens length bytes, at least one, from offset on. It fails with ErrNotFound, or
	// with formats.ErrDamaged if the object ends before the range does. The context covers the reading too.
	Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)

	// Size returns an object's size, or ErrNotFound.
	Size(ctx context.Context, name string) (int64, error)

	// List yields the objects whose names start with prefix, in no promised order. An error ends it.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]

	// Folders yields, once each and without slashes, the parts that follow prefix in names which
	// go on after them. The prefix is empty or ends in a slash. What lies deeper is not listed,
	// so a folder that holds no object may be yielded too.
	Folders(ctx context.Context, prefix string) iter.Seq2[string, error]

	// Uploads yields the unfinished uploads, running or abandoned, of names that start with
	// prefix. A service that cannot list them, and drops them by itself, yields none.
	Uploads(ctx context.Context, prefix string) iter.Seq2[Upload, error]

	// Delete removes an object, and whatever unfinished uploads of that name have left.
	// It is no error if there is neither.
	Delete(ctx context.Context, name string) error

	// Close releases the store's connections.
	Close() error
}

// Object is an item of a listing.
type Object struct {
	Name string
	Size int64
}

// Upload is a Put that has not finished. A name may have several.
type Upload struct {
	Name string
	// Abort removes what the upload has left, and fails it if it is still running. It never
	// touches a finished object, and it is no error if the upload has ended meanwhile.
	Abort func(ctx context.Context) error
}

// listing makes an iterator of a function that yields items, and ends it with that function's error.
func listing[T any](list func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		wanted := true
		err := list(func(item T) bool {
			wanted = yield(item, nil)
			return wanted
		})
		if err != nil && wanted {
			var none T
			yield(none, err)
		}
	}
}

// OpenStore only checks a URL, whose forms offload.OpenHistory lists: see [PrepareStore] and [CheckStore].
func OpenStore(_ context.Context, storeURL string) (Store, error) {
	s, err := openURL(storeURL)
	if err != nil {
		return nil, fmt.Errorf("bad store URL: %w", err)
	}
	return s, nil
}

// PrepareStore makes the root of a new folder or HDFS store, and leaves one that exists as it is.
// Call it when a store is set up, not each time it is opened: all other calls fail while the
// root is missing, so that a disk which is not mounted never passes for an empty store.
// A bucket needs no preparing, and is never created.
func PrepareStore(ctx context.Context, s Store) error {
	if files, ok := s.(treeStore); ok {
		return files.fail("create", "the store", files.prepare(ctx))
	}
	return nil
}

// maxNamePart leaves room in a file name for the suffix of an upload.
const maxNamePart = 200

// unfitForNames includes the colon, which HDFS refuses.
func unfitForNames(r rune) bool { return r == ':' || unicode.IsControl(r) }

func checkName(name string) error {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || len(part) > maxNamePart || !utf8.ValidString(part) || strings.ContainsFunc(part, unfitForNames) {
			return permanent{fmt.Errorf("bad object name %q: each part needs 1 to %d bytes of printable UTF-8, with no colon and no dot first", name, maxNamePart)}
		}
	}
	return nil
}

// checkPrefix accepts what some name starts with.
func checkPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return checkName(strings.TrimSuffix(prefix, "/"))
}

func checkFolder(prefix string) error {
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		return permanent{fmt.Errorf("bad prefix %q: it must end in a slash", prefix)}
	}
	return checkPrefix(prefix)
}

func checkRange(name string, offset, length int64) error {
	if offset < 0 || length < 1 || offset+length < 0 {
		return permanent{fmt.Errorf("bad range of %d bytes at %d", length, offset)}
	}
	return checkName(name)
}

func errTooShort(end int64) error {
	return fmt.Errorf("%w: it is shorter than %d bytes", formats.ErrDamaged, end)
}

// permanent marks an error that trying again at once will not cure.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// RetryableError tells the AWS SDK as much.
func (permanent) RetryableError() bool { return false }

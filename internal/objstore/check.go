package objstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/varve/varve/internal/names"
)

// cleanupTimeout bounds the removal of what a failed or cancelled write has left.
const cleanupTimeout = 5 * time.Second

// CheckStore tries all that a broker needs of a store: a write, a ranged read, a listing and
// a delete, of a small object under the cluster's prefix. The error names the step that failed.
func CheckStore(ctx context.Context, s Store, clusterID string) error {
	if err := names.CheckID("cluster id", clusterID); err != nil {
		return err
	}
	p := probe{store: s, name: clusterID + "/checks/" + rand.Text(), content: []byte("Varve checks its store with this object.\n")}
	steps := []struct {
		name, right string
		run         func(context.Context) error
	}{
		{"write", "create", p.write},
		{"ranged read", "read", p.read},
		{"list", "list", p.list},
		{"delete", "delete", p.delete},
	}
	for i, step := range steps {
		err := step.run(ctx)
		if err == nil {
			continue
		}
		if i > 0 {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
			_ = s.Delete(ctx, p.name) // the first error is the one to report
			cancel()
		}
		if errors.As(err, new(permanent)) { // the driver has named the remedy
			return fmt.Errorf("the store check failed at its %s step: %w", step.name, err)
		}
		return fmt.Errorf("the store check failed at its %s step: %w; check the store's URL, and that every broker can reach the store and may %s objects in it",
			step.name, err, step.right)
	}
	return nil
}

type probe struct {
	store   Store
	name    string
	content []byte
}

func (p probe) write(ctx context.Context) error {
	return p.store.Put(ctx, p.name, func(w io.Writer) error {
		_, err := w.Write(p.content)
		return err
	})
}

func (p probe) read(ctx context.Context) error {
	const offset, length = 6, 16
	got, err := ReadRange(ctx, p.store, p.name, offset, length)
	if err == nil && !bytes.Equal(got, p.content[offset:offset+length]) {
		return fmt.Errorf("%s read back as other bytes than were written", p.name)
	}
	return err
}

func (p probe) list(ctx context.Context) error {
	for object, err := range p.store.List(ctx, p.name) {
		if err != nil || object == (Object{Name: p.name, Size: int64(len(p.content))}) {
			return err
		}
	}
	return fmt.Errorf("%s was written but is not listed", p.name)
}

func (p probe) delete(ctx context.Context) error {
	if err := p.store.Delete(ctx, p.name); err != nil {
		return err
	}
	_, err := p.store.Size(ctx, p.name)
	switch {
	case err == nil:
		return fmt.Errorf("%s was deleted but is still there", p.name)
	case errors.Is(err, ErrNotFound):
		return nil
	}
	return err
}

package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// A catalog up to heldCatalog is kept in memory, compressed, so that its cluster may delete it meanwhile.
	heldCatalog = 16 << 20
	// Others, and headers, are fetched in ranges that grow from firstRange to lastRange.
	firstRange, lastRange = 16 << 10, 4 << 20
)

// ErrReplaced is wrapped by errors that say a catalog was deleted while it was read. There is then a newer one.
var ErrReplaced = errors.New("its cluster has replaced it")

// catalogCopy is a catalog's object in one store.
type catalogCopy struct {
	objstore.Object
	cluster  string
	sequence int64
	url      string
	store    objstore.Store
	held     []byte
}

// copies lists a cluster's catalogs in a store, newest first.
func (f *Finder) copies(ctx context.Context, url, cluster string) ([]catalogCopy, error) {
	store, err := f.open(ctx, url)
	if err != nil {
		return nil, err
	}
	var copies []catalogCopy
	for o, err := range store.List(ctx, archive.CatalogFolder(cluster)) {
		if err != nil {
			return nil, err
		}
		if _, sequence, ok := archive.ParseCatalogName(o.Name); ok {
			copies = append(copies, catalogCopy{Object: o, cluster: cluster, sequence: sequence, url: url, store: store})
		}
	}
	slices.SortFunc(copies, newestFirst)
	return copies, nil
}

func newestFirst(a, b catalogCopy) int { return cmp.Compare(b.sequence, a.sequence) }

func (c catalogCopy) fault(err error) error {
	if errors.Is(err, objstore.ErrNotFound) {
		err = ErrReplaced
	}
	return fmt.Errorf("catalog %s in %s: %w", c.Name, c.url, err)
}

func (c catalogCopy) open(ctx context.Context) (*archive.CatalogReader, error) {
	var in io.Reader = &ranges{ctx: ctx, from: c}
	if c.held != nil {
		in = bytes.NewReader(c.held)
	}
	r, err := archive.NewCatalogReader(in)
	if err == nil {
		err = checkHeader(r.Header, c.cluster)
	}
	if err != nil {
		return nil, c.fault(err)
	}
	return r, nil
}

// ranges reads an object with no GET left open while its reader is busy.
type ranges struct {
	ctx    context.Context
	from   catalogCopy
	offset int64
	rest   []byte
}

func (r *ranges) Read(p []byte) (n int, err error) {
	if len(r.rest) == 0 {
		length := min(max(4*r.offset, firstRange), lastRange, r.from.Size-r.offset)
		if length == 0 {
			return 0, io.EOF
		}
		if r.rest, err = objstore.ReadRange(r.ctx, r.from.store, r.from.Name, r.offset, length); err != nil {
			return 0, err
		}
		r.offset += length
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Catalog is a catalog that has been checked from end to end. Its fields must not be changed.
type Catalog struct {
	Header *wire.CatalogHeader
	// Stores has the cluster's stores by its names for them, each with the URL at which it is to be found now.
	Stores map[string]*wire.StoreRecord
	// Home is the name of the store that the search began in. If the catalog lists that no more, it is the one that holds the catalog.
	Home string
	// Warnings say which stores and catalogs could not be read.
	Warnings []string
	// Newer is why a newer catalog, which is known to exist, could not be read.
	Newer error
	// Unreached says, by name, why stores that the cluster wrote to could not be listed. Later catalogs and segments may be there.
	// A folder within a standalone's data is not among them, since it is expected to go with its cluster.
	Unreached map[string]error

	finder *Finder
	copy   catalogCopy
	// written has the stores in which the cluster's catalogs were found, so that newer segments may be there too.
	written map[string]bool
	// doomed has a hash of the name of each object that is about to be deleted.
	doomed map[uint64]bool
	down   sync.Map // why a store cannot be reached, by name
}

var seed = maphash.MakeSeed()

func hash(name string) uint64 { return maphash.String(seed, name) }

func (f *Finder) load(ctx context.Context, from catalogCopy) (_ *Catalog, err error) {
	if 0 < from.Size && from.Size <= heldCatalog {
		if from.held, err = objstore.ReadRange(ctx, from.store, from.Name, 0, from.Size); err != nil {
			return nil, from.fault(err)
		}
	}
	r, err := from.open(ctx)
	if err != nil {
		return nil, err
	}
	c := &Catalog{Header: r.Header, Stores: map[string]*wire.StoreRecord{}, finder: f, copy: from, doomed: map[uint64]bool{}}
	for item, err := range r.Items() {
		if err != nil {
			return nil, from.fault(err)
		}
		if s := item.GetStore(); s.GetRecord() != nil {
			c.Stores[s.GetName()] = s.GetRecord()
		}
		for _, o := range item.GetGarbage().GetRecord().GetObjects() {
			c.doomed[hash(o.GetName())] = true
		}
	}
	return c, nil
}

// Items yields the catalog's items from the start. The caller may keep and change them.
func (c *Catalog) Items(ctx context.Context) iter.Seq2[*wire.CatalogItem, error] {
	return func(yield func(*wire.CatalogItem, error) bool) {
		r, err := c.copy.open(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for item, err := range r.Items() {
			if err != nil {
				err = c.copy.fault(err)
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

// Topic is a topic with those of its partitions that have something in a store.
type Topic struct {
	*wire.CatalogTopic
	Partitions map[int]*wire.ArchivedPartition
}

// Topics yields the topics that are wanted.
func (c *Catalog) Topics(ctx context.Context, wanted func(*wire.CatalogTopic) bool) iter.Seq2[Topic, error] {
	return func(yield func(Topic, error) bool) {
		var t Topic
		for item, err := range c.Items(ctx) {
			if err != nil {
				yield(Topic{}, err)
				return
			}
			if p := item.GetPartition(); p != nil && t.CatalogTopic != nil {
				t.Partitions[int(p.GetPartition())] = p
			}
			if next := item.GetTopic(); next != nil {
				if t.CatalogTopic != nil && !yield(t, nil) {
					return
				}
				if t = (Topic{}); wanted(next) {
					t = Topic{CatalogTopic: next, Partitions: map[int]*wire.ArchivedPartition{}}
				}
			}
		}
		if t.CatalogTopic != nil {
			yield(t, nil)
		}
	}
}

// Topic returns the topic of a full name, if the cluster holds its history.
func (c *Catalog) Topic(ctx context.Context, name string) (Topic, error) {
	for t, err := range c.Topics(ctx, func(t *wire.CatalogTopic) bool { return t.GetName() == name }) {
		if err != nil {
			return t, err
		}
		if err := CheckTopic(t.CatalogTopic); err != nil {
			return Topic{}, c.copy.fault(fmt.Errorf("%w: %w", formats.ErrDamaged, err))
		}
		if a := t.GetRecord().GetAttachment(); a != nil {
			err = noSource("topic %s of cluster %s is only attached to it: use topic %s of cluster %s, in %s",
				name, c.Header.GetCluster(), a.GetTopic(), a.GetCluster(), c.Stores[a.GetStore()].GetUrl())
		}
		return t, err
	}
	return Topic{}, fmt.Errorf("topic %s %w of cluster %s, written at %s: check its name, and --source", name, ErrNoTopic, c.Header.GetCluster(), timeOf(c.Header))
}

// ErrNoTopic is wrapped by the error for a topic that a catalog does not list.
var ErrNoTopic = errors.New("is not in the catalog")

// Store returns one of the cluster's stores. The Finder closes it.
func (c *Catalog) Store(ctx context.Context, name string) (objstore.Store, error) {
	rec := c.Stores[name]
	if rec == nil {
		return nil, c.copy.fault(fmt.Errorf("%w: it refers to a store %.80q and does not list it", formats.ErrDamaged, name))
	}
	return c.finder.open(ctx, rec.GetUrl())
}

// Written reports whether a store could be reached, and holds catalogs of the cluster.
func (c *Catalog) Written(store string) bool { return c.written[store] }

package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/wire"
)

const (
	// checkTimeout bounds a broker's trial of a store, so that its verdict reaches a client that waits the usual time.
	checkTimeout = 20 * time.Second
	// lookTimeout bounds a request to a store whose failure holds nothing up.
	lookTimeout = 5 * time.Second
	// CheckLifetime is longer than any check needs the objects that it writes.
	CheckLifetime = 3 * checkTimeout
)

var errSamePlace = errors.New("two stores cannot share a place")

// Verdict is what one broker has found.
type Verdict struct {
	Broker string
	Err    error
}

// TryStore tries a store from this broker.
func (r *Registry) TryStore(ctx context.Context, req *wire.TryStoreRequest) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s, err := objstore.OpenStore(ctx, req.GetUrl())
	if err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	switch {
	case req.GetWitness() != "":
		if err = readByte(ctx, s, req.GetWitness()); errors.Is(err, objstore.ErrNotFound) {
			err = errors.New("it does not see what another broker has written: the URL must lead to one place from all brokers, so a folder must be a mount that they share")
		}
	case req.GetReadOnly():
		err = readAny(ctx, s)
	default:
		err = objstore.CheckStore(ctx, s, r.clusterID)
	}
	if err = errors.Join(err, s.Close()); err != nil {
		return fault.Wrap(fault.Refused, err)
	}
	return nil
}

func readByte(ctx context.Context, s objstore.Store, name string) error {
	_, err := objstore.ReadRange(ctx, s, name, 0, 1)
	return err
}

func readAny(ctx context.Context, s objstore.Store) error {
	for object, err := range s.List(ctx, "") {
		if err != nil {
			return fmt.Errorf("the store check failed at its list step: %w", err)
		}
		if object.Size == 0 {
			continue
		}
		if err := readByte(ctx, s, object.Name); err == nil {
			return nil
		} else if !errors.Is(err, objstore.ErrNotFound) { // its own cluster may have deleted it just now
			return fmt.Errorf("the store check failed at its ranged read step: %w", err)
		}
	}
	return errors.New("the store is only read, and holds nothing: check that its URL leads to the same place from every broker")
}

// CheckStore has every broker try a store, and see what this one wrote.
func (r *Registry) CheckStore(ctx context.Context, name string) ([]Verdict, error) {
	set, err := r.readStores(ctx)
	if err != nil {
		return nil, err
	}
	store, _ := set.split(name)
	if store.StoreRecord == nil {
		return nil, errNoStore(fault.NotFound, name)
	}
	verdicts, err := r.EveryBroker(ctx, &wire.TryStoreRequest{Url: store.GetUrl(), ReadOnly: store.GetReadOnly()})
	if err != nil || store.GetReadOnly() || len(verdicts) == 1 || rejection(verdicts) != nil {
		return verdicts, err
	}
	return r.compareViews(ctx, store.GetUrl(), nil)
}

// admit fails unless a URL works from every broker, and leads to another place than those of the other stores.
func (r *Registry) admit(ctx context.Context, url string, others []namedStore) error {
	s, err := objstore.OpenStore(ctx, url)
	if err != nil {
		return fault.Wrap(fault.Invalid, err)
	}
	preparing, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := errors.Join(objstore.PrepareStore(preparing, s), s.Close()); err != nil {
		return fault.Wrap(fault.Refused, err)
	}
	if i := slices.IndexFunc(others, func(s namedStore) bool { return s.GetUrl() == url }); i >= 0 {
		return others[i].errSamePlace()
	}
	verdicts, err := r.EveryBroker(ctx, &wire.TryStoreRequest{Url: url})
	if err = cmp.Or(err, rejection(verdicts)); err != nil || len(verdicts) == 1 && len(others) == 0 {
		return err
	}
	verdicts, err = r.compareViews(ctx, url, others)
	return cmp.Or(err, rejection(verdicts))
}

func (s namedStore) errSamePlace() error {
	return fault.New(fault.Exists, "%w, and that URL leads to store %s: use that name, or give another folder or prefix", errSamePlace, s.name)
}

// compareViews writes an object, which every broker must see, and none of the other stores may hold.
func (r *Registry) compareViews(ctx context.Context, url string, others []namedStore) ([]Verdict, error) {
	s, err := objstore.OpenStore(ctx, url)
	if err != nil {
		return nil, err
	}
	witness := r.clusterID + "/checks/" + rand.Text()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
		defer cancel()
		_, _ = s.Delete(ctx, witness), s.Close() // what is left is swept
	}()
	writing, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err = s.Put(writing, witness, func(w io.Writer) error {
		_, err := io.WriteString(w, "Varve checks that all brokers see this object.\n")
		return err
	})
	if err != nil {
		return nil, fault.New(fault.Refused, "the store check failed at its write step: %w", err)
	}
	if err := r.absentFrom(ctx, others, witness); err != nil {
		return nil, err
	}
	return r.EveryBroker(ctx, &wire.TryStoreRequest{Url: url, Witness: witness})
}

// absentFrom takes a store that does not answer for another place, so that a dead one can be replaced.
func (r *Registry) absentFrom(ctx context.Context, stores []namedStore, object string) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	found := make([]error, len(stores))
	var looks sync.WaitGroup
	for i, other := range stores {
		looks.Go(func() {
			if s, err := r.open(ctx, other.GetUrl()); err == nil && readByte(ctx, s, object) == nil {
				found[i] = other.errSamePlace()
			}
		})
	}
	looks.Wait()
	return cmp.Or(found...)
}

// rejection sums up the verdicts that are failures. A broker that could not be asked counts only if all others are content.
func rejection(verdicts []Verdict) error {
	var (
		failed []string
		worst  Verdict
	)
	for _, v := range verdicts {
		if v.Err == nil {
			continue
		}
		if failed = append(failed, v.Broker); worst.Err == nil || fault.KindOf(worst.Err) == fault.Unavailable {
			worst = v
		}
	}
	switch {
	case worst.Err == nil || len(verdicts) == 1:
		return worst.Err
	case len(failed) == 1:
		return fmt.Errorf("on broker %s: %w", worst.Broker, worst.Err)
	}
	return fmt.Errorf("the store fails on brokers %s; on %s: %w", strings.Join(failed, ", "), worst.Broker, worst.Err)
}

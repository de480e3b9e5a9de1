package history

import (
	"cmp"
	"fmt"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/wire"
)

// checkHeader holds a header to the folder that it was found in. The ids in it say under which prefixes an heir may delete.
func checkHeader(h *wire.CatalogHeader, cluster string) error {
	if h.GetCluster() != cluster {
		return fmt.Errorf("%w: it is that of cluster %.80q", formats.ErrDamaged, h.GetCluster())
	}
	for _, id := range append([]string{cmp.Or(h.GetTakingOver(), cluster)}, h.GetAdopted()...) {
		if err := names.CheckID("cluster id", id); err != nil {
			return fmt.Errorf("%w: %w", formats.ErrDamaged, err)
		}
	}
	return nil
}

// CheckTopic returns an error unless each name in a catalog's topic is one that a cluster would have taken.
// They go on into etcd's keys and the names of objects.
func CheckTopic(t *wire.CatalogTopic) error {
	rec := t.GetRecord()
	err := cmp.Or(checkFullName(t.GetName()), names.CheckID("topic uid", rec.GetUid()))
	for name := range rec.GetSubscriptions() {
		err = cmp.Or(err, names.Check("subscription name", name))
	}
	if a := rec.GetAttachment(); a != nil {
		err = cmp.Or(err, names.CheckID("cluster id", a.GetCluster()), checkFullName(a.GetTopic()), names.CheckID("topic uid", a.GetUid()))
	}
	if attempt := rec.GetMigration().GetAttempt(); attempt != "" {
		err = cmp.Or(err, names.CheckID("attempt id", attempt))
	}
	if err != nil {
		return fmt.Errorf("topic %.300q: %w", t.GetName(), err)
	}
	return nil
}

func checkFullName(topic string) error {
	parsed, err := names.ParseTopic(topic)
	if err == nil && parsed.String() != topic {
		err = fmt.Errorf("bad topic name %q: it is not tenant/namespace/name", topic)
	}
	return err
}

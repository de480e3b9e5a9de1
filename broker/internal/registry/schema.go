package registry

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// LatestSchema stands for a topic's highest version.
const LatestSchema = -1

// A topic's versions are one record, so that one comparison settles a race. These keep it within what etcd takes.
const (
	maxSchemaBytes    = 192 << 10
	maxSchemasBytes   = 1 << 20
	maxSchemaVersions = 1000
)

// schemas is a topic's record of versions, as it was read.
type schemas struct {
	record   *wire.SchemasRecord
	stored   etcd.Record
	versions []*varvev1.Schema
}

func (r *Registry) readSchemas(ctx context.Context, t Topic) (schemas, error) {
	s := schemas{record: &wire.SchemasRecord{}}
	var err error
	if s.stored, err = r.meta.Get(ctx, wire.SchemasKey(t.UID), s.record); errors.Is(err, etcd.ErrNotFound) {
		return s, nil
	} else if err != nil && !errors.Is(err, etcd.ErrDamaged) {
		return s, err
	}
	for i := 0; err == nil && i < len(s.record.GetVersions()); i++ {
		s.versions = append(s.versions, &varvev1.Schema{})
		err = s.versions[i].UnmarshalVT(s.record.GetVersions()[i])
	}
	if err != nil {
		return s, fault.New(fault.DataLoss, "cannot read the schemas of topic %s: %w; put the record back from a snapshot of etcd", t.Name, err)
	}
	return s, nil
}

// changeSchemas writes the record that change returns, unless that is nil. Change is called again after a conflict.
func (r *Registry) changeSchemas(ctx context.Context, t Topic, change func(schemas) (*wire.SchemasRecord, error)) error {
	for {
		s, err := r.readSchemas(ctx, t)
		if err != nil {
			return err
		}
		changed, err := change(s)
		if changed == nil || err != nil {
			return err
		}
		_, err = r.meta.Commit(ctx, t.Exists(etcd.Txn{}).If(s.stored.Key, s.stored.Revision).Put(s.stored.Key, changed))
		if !errors.Is(err, etcd.ErrConflict) {
			return err
		}
		now, err := r.Topic(ctx, t.Name)
		if err != nil && fault.KindOf(err) != fault.NotFound {
			return err
		}
		if now.UID != t.UID {
			return t.ErrDeleted()
		}
		t = now
	}
}

// PutSchema returns the version with a schema's type, definition and properties, which it adds if there is none.
// It does not check that definitions are compatible, but refuses a type other than the one that the topic has.
func (r *Registry) PutSchema(ctx context.Context, t Topic, schema *varvev1.Schema) (version int64, err error) {
	if err := checkSchema(schema); err != nil {
		return 0, err
	}
	err = r.changeSchemas(ctx, t, func(s schemas) (*wire.SchemasRecord, error) {
		for _, have := range s.versions {
			if have.GetType() != schema.GetType() {
				return nil, fault.New(fault.Refused, "topic %s has a schema of type %s, and cannot take one of type %s: use another topic, or delete its schema first",
					t.Name, SchemaTypeName(have.GetType()), SchemaTypeName(schema.GetType()))
			}
			if SameSchema(have, schema) {
				version = have.GetVersion()
				return nil, nil
			}
		}
		version = s.record.GetNext()
		return s.adding(t, schema)
	})
	return version, err
}

// SameSchema reports whether two schemas would share a version.
func SameSchema(a, b *varvev1.Schema) bool {
	return a.GetType() == b.GetType() && bytes.Equal(a.GetDefinition(), b.GetDefinition()) && maps.Equal(a.GetProperties(), b.GetProperties())
}

func (s schemas) adding(t Topic, schema *varvev1.Schema) (*wire.SchemasRecord, error) {
	if t.Attachment != nil {
		return nil, errFollowsSchemas(t)
	}
	encoded, err := (&varvev1.Schema{
		Name: schema.GetName(), Type: schema.GetType(), Definition: schema.GetDefinition(), Properties: schema.GetProperties(),
		Version: s.record.GetNext(), Time: timestamppb.Now(),
	}).MarshalVT()
	longer := &wire.SchemasRecord{Versions: append(s.record.GetVersions(), encoded), Next: s.record.GetNext() + 1}
	if len(longer.GetVersions()) > maxSchemaVersions || longer.SizeVT() > maxSchemasBytes {
		return nil, fault.New(fault.Exhausted, "topic %s has no room for another schema: the limit is %d versions, and %d KiB in all",
			t.Name, maxSchemaVersions, maxSchemasBytes>>10)
	}
	return longer, err
}

func checkSchema(schema *varvev1.Schema) error {
	text := utf8.ValidString(schema.GetName())
	for key, value := range schema.GetProperties() {
		text = text && utf8.ValidString(key) && utf8.ValidString(value)
	}
	switch _, known := varvev1.Schema_Type_name[int32(schema.GetType())]; {
	case schema == nil:
		return fault.New(fault.Invalid, "the request has no schema")
	case !known:
		return fault.New(fault.Invalid, "schemas of type %d are not supported", schema.GetType())
	case !text:
		return fault.New(fault.Invalid, "a schema's name and properties must be UTF-8")
	case schema.SizeVT() > maxSchemaBytes:
		return fault.New(fault.Invalid, "a schema of %d bytes is over the limit of %d", schema.SizeVT(), maxSchemaBytes)
	}
	return nil
}

// SchemaTypeName returns Pulsar's name for a type.
func SchemaTypeName(t varvev1.Schema_Type) string {
	if t == varvev1.Schema_TYPE_UNSPECIFIED {
		return "NONE"
	}
	return strings.TrimPrefix(t.String(), "TYPE_")
}

// Schemas returns a topic's versions, oldest first.
func (r *Registry) Schemas(ctx context.Context, t Topic) ([]*varvev1.Schema, error) {
	s, err := r.readSchemas(ctx, t)
	return s.versions, err
}

// SchemasAndNext is Schemas with the number of the next version. A lower one that is missing has been deleted for good.
func (r *Registry) SchemasAndNext(ctx context.Context, t Topic) (_ []*varvev1.Schema, next int64, _ error) {
	s, err := r.readSchemas(ctx, t)
	return s.versions, s.record.GetNext(), err
}

// Schema returns a version of a topic's schema, which may be LatestSchema.
func (r *Registry) Schema(ctx context.Context, t Topic, version int64) (*varvev1.Schema, error) {
	versions, err := r.Schemas(ctx, t)
	switch {
	case err != nil:
		return nil, err
	case len(versions) == 0:
		return nil, errNoSchema(t)
	case version == LatestSchema:
		return versions[len(versions)-1], nil
	}
	for _, s := range versions {
		if s.GetVersion() == version {
			return s, nil
		}
	}
	return nil, fault.New(fault.NotFound, "the schema of topic %s has no version %d", t.Name, version)
}

// DeleteSchema deletes all of a topic's versions, and returns the latest. Stored messages
// still name them, so their numbers are not used again.
func (r *Registry) DeleteSchema(ctx context.Context, t Topic) (version int64, err error) {
	if t.Attachment != nil {
		return 0, errFollowsSchemas(t)
	}
	err = r.changeSchemas(ctx, t, func(s schemas) (*wire.SchemasRecord, error) {
		if len(s.versions) == 0 {
			return nil, errNoSchema(t)
		}
		version = s.record.GetNext() - 1
		return &wire.SchemasRecord{Next: s.record.GetNext()}, nil
	})
	return version, err
}

// FollowSchemas gives an attached topic the schemas of its source, unless another broker has given it later ones.
func (r *Registry) FollowSchemas(ctx context.Context, t Topic, source *wire.SchemasRecord) error {
	return r.changeSchemas(ctx, t, func(s schemas) (*wire.SchemasRecord, error) {
		deleted := source.GetNext() == s.record.GetNext() && len(source.GetVersions()) < len(s.versions)
		if deleted || source.GetNext() > s.record.GetNext() {
			return source, nil
		}
		return nil, nil
	})
}

func errNoSchema(t Topic) error { return fault.New(fault.NotFound, "topic %s has no schema", t.Name) }

func errFollowsSchemas(t Topic) error {
	return fault.New(fault.Refused, "topic %s is attached to cluster %s, and has the schemas that it has there", t.Name, t.Attachment.GetCluster())
}

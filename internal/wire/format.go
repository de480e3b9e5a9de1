package wire

import "github.com/varve/varve/internal/formats"

const (
	// ClusterFormat is the version of all keys and records in etcd. Whatever deletes
	// data because a record is missing has just read the cluster's, and so checked it.
	ClusterFormat = 1
	// CursorFormat is the version of a cursor ledger's entries.
	CursorFormat = 1
)

// Versioned is a record that is checked whenever it is read.
type Versioned interface{ CheckFormat() error }

// CheckFormat implements Versioned.
func (r *ClusterRecord) CheckFormat() error {
	return formats.Check("the metadata in etcd", r.GetFormat(), ClusterFormat)
}

// CheckFormat implements Versioned.
func (r *StateRecord) CheckFormat() error {
	return formats.Check("a partition's cursor ledger", r.GetFormat(), CursorFormat)
}
